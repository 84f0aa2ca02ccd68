// Which matrices are quantized, and which of them keep more bits.
#include "engine/model/quantization.h"

#include "engine/model/checkpoint/elements.h"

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

// The smallest format that holds the codes of both. None holds floats.
static td_weight_format common_format(td_weight_format a, td_weight_format b)
{
    if (a == b || a == TD_PLAIN || b == TD_PLAIN) {
        return a == b ? a : TD_PLAIN;
    }
    if (td_code_bits(a) == 4 && td_code_bits(b) == 4) {
        return TD_INT4_32_OFFSET;
    }
    return td_has_offsets(a) || td_has_offsets(b) ? TD_INT8_16_OFFSET : TD_INT8_32;
}

// Quantizing again adds error, so only fewer bits are a reason to.
static void keep_stored_codes(td_recipe *matrix)
{
    td_weight_format stored = td_stored_format(matrix->parts[0].tensor);

    for (int i = 1; i < matrix->part_count; i++) {
        stored = common_format(stored, td_stored_format(matrix->parts[i].tensor));
    }
    matrix->keeps_codes =
        stored != TD_PLAIN &&
        (matrix->format == TD_PLAIN || td_code_bits(matrix->format) >= td_code_bits(stored));
    matrix->format = matrix->keeps_codes ? stored : matrix->format;
}

// NULL if most weights of the layers are not held with stored codes.
static const char *commonest_kept_type(const td_model *model)
{
    int64_t counts[TD_GGUF_BF16] = {0}; // for each type. That of F32 has all other weights
    const td_gguf_type *commonest = NULL;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        const td_recipe *matrix = &model->weights[op->matrix];

        for (int i = 0; op->kind == TD_STEP_LINEAR && i < matrix->part_count; i++) {
            const td_gguf_type *type =
                matrix->keeps_codes ? matrix->parts[i].tensor->quantized : NULL;
            const td_gguf_type_id id = type ? type->id : TD_GGUF_F32;

            counts[id] += (int64_t)matrix->parts[i].outputs * matrix->columns;
            commonest =
                counts[id] > counts[commonest ? commonest->id : TD_GGUF_F32] ? type : commonest;
        }
    }
    return commonest ? commonest->name : NULL;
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
    for (size_t i = 0; i < model->weight_count; i++) {
        if (model->weights[i].kind == TD_WEIGHT_MATRIX) {
            keep_stored_codes(&model->weights[i]);
        }
    }
    model->stored_quantization = commonest_kept_type(model);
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
