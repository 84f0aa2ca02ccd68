// Answers questions about a model that is open.
#include "engine/model/model.h"

#include "engine/model/checkpoint/fingerprint.h"
#include "kernels/ops/unet_plan.h"

void td_model_limit_context(td_model *model, int context)
{
    if (context < model->shape.context) {
        model->shape.context = context;
        td_fingerprint_add_context(&model->fingerprint, context);
    }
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

td_model_view td_model_view_of(const td_model *model, const td_weight *weights)
{
    return (td_model_view){&model->shape, model->ops, model->op_count, .weights = weights};
}

static const char *quantization_of(const td_model *model)
{
    return model->stored_quantization
               ? model->stored_quantization
               : td_quantization_names[TD_MAX(model->quantization, TD_QUANTIZE_NONE)];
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
        .quantization = quantization_of(model),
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
        .tasks = td_model_tasks(model),
        .dtype = model->shape.dtype,
        .quantization = quantization_of(model),
        .layers = model->shape.layers,
        .width = model->shape.width,
        .heads = model->shape.heads,
        .context = model->shape.context,
        .vocabulary = model->shape.vocabulary,
        .embedding_width = model->embedder.reranks ? 0 : model->embedder.width,
        .bos_token = model->start_token,
        .eos_token = model->end_token_count > 0 ? model->end_tokens[0] : -1,
        .text_refusal = model->tokenizer ? NULL : model->text_refusal.message,
        .chat_template = model->chat_template,
    };

    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        info.parameters += weight->values ? 0 : (int64_t)weight->rows * weight->columns;
    }
    return info;
}

uint64_t td_model_weight_bytes(const td_model *model)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < model->weight_count; i++) {
        bytes += td_weight_bytes(&model->weights[i], model->shape.dtype);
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
