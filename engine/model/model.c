// Opens a checkpoint as a model of whichever architecture it names.
#include "engine/model/model.h"

#include "engine/model/arch/unet.h"
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "engine/model/builder.h"
#include "proto/core/alloc.h"

static const struct {
    const char *model_type;
    void (*build)(td_builder *builder);
} architectures[] = {
    {"gpt2", td_build_gpt2},
};

td_text td_default_model_name(td_text source)
{
    size_t end = source.size;

    while (end > 1 && source.data[end - 1] == '/') {
        end--;
    }
    size_t start = end;
    while (start > 0 && source.data[start - 1] != '/') {
        start--;
    }
    return td_without_unet_suffix((td_text){source.data + start, end - start});
}

static td_status build(td_model *model, td_error *error)
{
    td_builder builder = {.model = model, .error = error};

    // Checkpoints from before the key existed are all GPT-2.
    const char *model_type = td_config_string(&builder, "model_type", "gpt2");

    if (td_config_value(&builder, "quantization_config")) {
        return td_fail(error, TD_UNSUPPORTED, "config.json: quantization_config is not supported");
    }
    for (size_t i = 0; i < TD_COUNT(architectures); i++) {
        if (strcmp(model_type, architectures[i].model_type) == 0) {
            model->architecture = architectures[i].model_type;
            architectures[i].build(&builder);
            return builder.status;
        }
    }
    return td_fail(error, TD_UNSUPPORTED, "config.json: model_type '%s' is not supported; gpt2 is",
                   model_type);
}

static td_fingerprint fingerprint_of(const td_model *model)
{
    XXH128_hash_t hash = {0};
    td_fingerprint fingerprint;

    for (size_t i = 0; i < model->weight_count; i++) {
        const td_safetensor *tensor = model->weights[i].tensor;

        hash = XXH3_128bits_withSeed(tensor->data, tensor->size, hash.low64);
    }
    snprintf(fingerprint.text, sizeof fingerprint.text, "%016" PRIx64 "%016" PRIx64, hash.high64,
             hash.low64);
    return fingerprint;
}

static td_status read_checkpoint(td_model *model, td_dtype dtype, td_error *error)
{
    if (td_is_unet_source(model->source)) {
        model->architecture = "unet";
        return td_unet_read(&model->unet, model->source, dtype, error);
    }
    TD_TRY(td_checkpoint_open(&model->checkpoint, model->source, error));
    TD_TRY(build(model, error));
    TD_TRY(td_load_vocabulary(model, error));
    model->fingerprint = fingerprint_of(model);
    return td_choose_dtype(model, dtype, error);
}

td_status td_model_open(td_model *model, td_model_source source, td_dtype dtype, td_error *error)
{
    const td_text name =
        source.name ? (td_text){source.name, strlen(source.name)}
                    : td_default_model_name((td_text){source.source, strlen(source.source)});

    *model = (td_model){
        .name = td_format("%.*s", (int)name.size, name.data),
        .source = td_format("%s", source.source),
    };
    if (!model->name || !model->source) {
        return td_fail_memory(error);
    }
    if (read_checkpoint(model, dtype, error) != TD_OK) {
        return td_error_prefix(error, "model %s", model->name);
    }
    return TD_OK;
}

void td_model_close(td_model *model)
{
    if (model->tokenizer) {
        td_tokenizer_free(model->tokenizer);
    }
    if (model->checkpoint) {
        td_checkpoint_close(model->checkpoint);
    }
    td_unet_free(model->unet);
    td_free(model->silent_tokens);
    td_free(model->ops);
    td_free(model->weights);
    td_free(model->source);
    td_free(model->name);
}

td_status td_require_language(const td_model *model, td_error *error)
{
    if (model->unet) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is a U-Net, expected a language model. Run it with the op unet",
                       model->name);
    }
    return TD_OK;
}

td_model_view td_model_view_of(const td_model *model, const td_weight *weights,
                               void *const *narrow_biases)
{
    return (td_model_view){&model->shape, model->ops,    model->op_count,
                           weights,       narrow_biases, NULL};
}

static td_model_info describe_unet(const td_model *model)
{
    const td_unet_layer *layers = model->unet->layers;
    td_model_info info = {
        .name = model->name,
        .source = model->source,
        .architecture = model->architecture,
        .fingerprint = model->fingerprint,
        .dtype = layers[0].weight.dtype,
        .layers = td_unet_layer_count(model->unet),
        .width = (int)TD_MIN(layers[0].weight.shape.dims[0], INT32_MAX),
        .bos_token = -1,
        .eos_token = -1,
        .text_refusal = "it is a U-Net",
    };

    for (int i = 0; i < info.layers; i++) {
        info.parameters += td_element_count(&layers[i].weight) + td_element_count(&layers[i].bias);
    }
    return info;
}

td_model_info td_model_describe(const td_model *model)
{
    if (model->unet) {
        return describe_unet(model);
    }

    td_model_info info = {
        .name = model->name,
        .source = model->source,
        .architecture = model->architecture,
        .fingerprint = model->fingerprint,
        .dtype = model->shape.dtype,
        .layers = model->shape.layers,
        .width = model->shape.width,
        .heads = model->shape.heads,
        .context = model->shape.context,
        .vocabulary = model->shape.vocabulary,
        .bos_token = model->start_token,
        .eos_token = model->end_token_count > 0 ? model->end_tokens[0] : -1,
        .text_refusal = model->tokenizer ? NULL : model->text_refusal.message,
    };

    for (size_t i = 0; i < model->weight_count; i++) {
        info.parameters += (int64_t)model->weights[i].rows * model->weights[i].columns;
    }
    return info;
}

uint64_t td_model_weight_bytes(const td_model *model)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < model->weight_count; i++) {
        bytes += td_weight_bytes(&model->weights[i], &model->shape);
    }
    for (int i = 0; model->unet && i < td_unet_layer_count(model->unet); i++) {
        const td_unet_layer *layer = &model->unet->layers[i];

        bytes += td_tensor_bytes(&layer->weight) + td_tensor_bytes(&layer->bias);
    }
    return bytes;
}

uint64_t td_model_page_bytes(const td_model *model)
{
    const td_model_shape *shape = &model->shape;

    return td_page_elements(shape) * td_dtype_size(shape->dtype);
}
