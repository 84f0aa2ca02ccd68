// Finds a model's weights by the names that clients use.
#include "engine/model/model.h"

static bool is_named(const char *candidate, td_text name)
{
    return strlen(candidate) == name.size && memcmp(candidate, name.data, name.size) == 0;
}

static size_t prefix_size(const td_model *model, td_text name)
{
    const size_t size = model->naming.prefix ? strlen(model->naming.prefix) : 0;

    return size > 0 && name.size > size && memcmp(name.data, model->naming.prefix, size) == 0 ? size
                                                                                              : 0;
}

td_status td_model_find_weight(size_t *index, int *part, const td_model *model, td_text name,
                               td_error *error)
{
    const size_t skipped = prefix_size(model, name);
    const td_text wanted = {name.data + skipped, name.size - skipped};

    if (model->unet) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s is a U-Net, whose weights are folded at load and cannot be read",
                       model->name);
    }
    for (*index = 0; *index < model->weight_count; ++*index) {
        for (*part = 0; *part < model->weights[*index].part_count; ++*part) {
            if (is_named(model->weights[*index].parts[*part].name, wanted)) {
                return TD_OK;
            }
        }
    }
    return td_fail(error, TD_NOT_FOUND, "%s has no weight named '%.*s'; its first is %s",
                   model->name, (int)TD_MIN(name.size, 128), name.data,
                   model->weights[0].parts[0].name);
}
