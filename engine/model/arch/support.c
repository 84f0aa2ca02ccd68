// Builds a model's network only to see whether that fails.
#include "engine/model/arch/support.h"

#include "engine/model/arch/families.h"
#include "engine/model/checkpoint/gguf_model.h"
#include "proto/core/alloc.h"

static td_status check_tensors(td_model *model, json_t *tensors, json_t *plain_names,
                               td_error *error)
{
    const char *stored;
    json_t *value;

    json_object_foreach (tensors, stored, value) {
        char *name = td_format("%s", stored);

        if (!name) {
            return td_fail_memory(error);
        }
        td_remove_wrappers(name);

        const int failed = json_object_set(plain_names, name, value);
        td_free(name);
        if (failed) {
            return td_fail_memory(error);
        }
    }
    TD_TRY(td_find_stored_prefix(model, plain_names, error));
    return td_refuse_unused_tensors(model, plain_names, error);
}

td_status td_check_support(const json_t *config, const json_t *module_files, json_t *tensors,
                           td_error *error)
{
    td_model model = {0};
    json_t *plain_names = json_object();
    td_status status = td_build_network(&model, config, module_files, error);

    if (status == TD_OK) {
        status = check_tensors(&model, tensors, plain_names, error);
    }
    json_decref(plain_names);
    td_free_network(&model);
    return status;
}

td_status td_check_gguf_support(json_t *config, const td_gguf *file, td_error *error)
{
    td_gguf_role role;

    TD_TRY(td_gguf_config(config, file, NULL, error));
    for (size_t i = 0; i < file->tensor_count; i++) {
        TD_TRY(td_gguf_role_of(&role, file, file->tensors[i].name, error));
    }
    return td_check_support(config, NULL, NULL, error) == TD_OK ? TD_OK
                                                                : td_blame_gguf_metadata(error);
}
