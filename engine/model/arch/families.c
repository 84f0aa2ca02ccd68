// Chooses a family by model_type, and finds the tensors that it would leave out.
#include "engine/model/arch/families.h"

#include "engine/model/arch/decoder.h"
#include "engine/model/arch/encoder.h"
#include "engine/model/arch/gpt2.h"
#include "proto/core/alloc.h"

td_status td_build_network(td_model *model, const json_t *config, const json_t *module_files,
                           td_error *error)
{
    td_builder builder = {
        .model = model, .config = config, .module_files = module_files, .error = error};

    // Checkpoints from before the key existed are all GPT-2.
    const char *model_type = td_config_string(&builder, "model_type", "gpt2");
    const td_decoder_family *decoder = td_find_decoder_family(model_type);
    const td_encoder_family *encoder = td_find_encoder_family(model_type);

    td_config_refuse(&builder, "quantization_config",
                     td_config_value(&builder, "quantization_config"));
    if (decoder) {
        td_build_decoder(&builder, decoder);
    } else if (encoder) {
        td_build_encoder(&builder, encoder);
    } else if (strcmp(model_type, "gpt2") == 0) {
        td_build_gpt2(&builder);
    } else {
        td_build_fail(
            &builder, TD_UNSUPPORTED,
            "config.json: model_type '%.200s' is not supported; %s, " TD_ENCODER_MODEL_TYPES
            " and gpt2 are",
            model_type, td_decoder_model_types().text);
    }
    return builder.status;
}

void td_free_network(td_model *model)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        for (int j = 0; j < model->weights[i].part_count; j++) {
            td_free(model->weights[i].parts[j].name);
        }
        td_free(model->weights[i].values);
    }
    td_free(model->weights);
    td_free(model->ops);
    json_decref(model->embedder.prompts);
}

// ---- Stored names ----

td_status td_find_stored_prefix(td_model *model, json_t *names, td_error *error)
{
    return td_find_name_prefix(&model->stored_prefix, names, model->naming.prefix,
                               model->naming.anchor, error);
}

static bool starts_with(const char *name, const char *start)
{
    return start && strncmp(name, start, strlen(start)) == 0;
}

// Older checkpoints store these. transformers computes them from the config instead, as we do.
static bool is_buffer(const char *name)
{
    static const char *const endings[] = {
        ".rotary_emb.inv_freq",   ".rotary_emb.original_inv_freq", ".attention.bias",
        ".attention.masked_bias", "embeddings.position_ids",       "embeddings.token_type_ids"};

    for (size_t i = 0; i < TD_COUNT(endings); i++) {
        if (strcmp(name + strlen(name) - TD_MIN(strlen(name), strlen(endings[i])), endings[i]) ==
            0) {
            return true;
        }
    }
    return false;
}

// `name` has no prefix.
static td_status judge(const td_model *model, const json_t *used, const char *name, td_error *error)
{
    const td_naming *naming = &model->naming;

    if (starts_with(name, naming->surplus_layer)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the checkpoint has tensor %.200s, but config.json has %s %d", name,
                       naming->layers_key, model->shape.layers);
    }
    for (size_t i = 0; i < TD_COUNT(naming->modules); i++) {
        if (starts_with(name, naming->modules[i]) && !json_object_get(used, name) &&
            !is_buffer(name)) {
            return td_fail(error, TD_UNSUPPORTED,
                           "tensor %.200s is not supported: a %s model with this config.json has "
                           "no such weight",
                           name, model->architecture);
        }
    }
    return TD_OK;
}

static td_status list_used(json_t *used, const td_model *model, td_error *error)
{
    bool complete = used != NULL;

    for (size_t i = 0; i < model->weight_count; i++) {
        for (int j = 0; j < model->weights[i].part_count; j++) {
            const char *name = model->weights[i].parts[j].name;

            complete &= json_object_set(used, name, json_true()) == 0;
            complete &= json_object_set(used, td_older_name(name).text, json_true()) == 0;
        }
    }
    for (size_t i = 0; i < TD_COUNT(model->naming.heads) && model->naming.heads[i]; i++) {
        complete &= json_object_set(used, model->naming.heads[i], json_true()) == 0;
    }
    return complete ? TD_OK : td_fail_memory(error);
}

// A head lies under a leading part of the prefix.
static td_status judge_all(const td_model *model, const json_t *used, json_t *names,
                           td_error *error)
{
    const char *prefix = model->stored_prefix.text;
    const char *name;
    json_t *value;

    json_object_foreach (names, name, value) {
        size_t shared = 0;

        for (size_t i = 0; prefix[i] && prefix[i] == name[i]; i++) {
            shared = prefix[i] == '.' ? i + 1 : shared;
        }
        TD_TRY(judge(model, used, name + shared, error));
    }
    return TD_OK;
}

td_status td_refuse_unused_tensors(const td_model *model, json_t *names, td_error *error)
{
    json_t *used = json_object();
    td_status status = list_used(used, model, error);

    if (status == TD_OK) {
        status = judge_all(model, used, names, error);
    }
    json_decref(used);
    return status;
}
