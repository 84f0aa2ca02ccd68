// Which matrices are quantized, and which of them keep more bits.
#include "engine/model/quantization.h"

bool td_can_quantize(const td_model *model)
{
    return !model->unet && model->op_count > 0 && !model->shape.is_encoder;
}

// Nothing that follows can make up for an error in the head, or in the last product before it.
static void spare_sensitive_matrices(td_model *model)
{
    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        const bool is_last = op->kind == TD_STEP_LINEAR && op->source == TD_FROM_HIDDEN &&
                             op->layer == model->shape.layers - 1;

        if (is_last || op->kind == TD_STEP_HEAD) {
            model->weights[op->matrix].format = TD_INT8_64;
        }
    }
}

void td_choose_formats(td_model *model)
{
    const td_weight_format usual = model->quantization == TD_QUANTIZE_INT4   ? TD_INT4_32
                                   : model->quantization == TD_QUANTIZE_INT8 ? TD_INT8_64
                                                                             : TD_PLAIN;

    for (size_t i = 0; i < model->weight_count; i++) {
        model->weights[i].format = model->weights[i].kind == TD_WEIGHT_MATRIX ? usual : TD_PLAIN;
    }
    if (usual == TD_INT4_32) {
        spare_sensitive_matrices(model);
    }
}

td_status td_check_quantizable(const td_model *model, td_error *error)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        for (int j = 0; weight->format != TD_PLAIN && j < weight->part_count; j++) {
            if (weight->parts[j].tensor->largest > TD_F16_MAX) {
                return td_fail(error, TD_INVALID_ARGUMENT,
                               "tensor %s has values beyond 65,504, and cannot be quantized",
                               weight->parts[j].tensor->header->name);
            }
        }
    }
    return TD_OK;
}
