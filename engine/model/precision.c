// f16 is the more precise 16-bit type, and is chosen only where it provably cannot overflow.
//
// A norm gives y = gain * z + bias, where the length of z is at most sqrt(width). So for a row w of
// the matrix that follows it, by Cauchy-Schwarz,
//
//   |w . y| <= sqrt(width) (|w * gain| + |w * bias|) <= sqrt(2 width sum(w^2 (gain^2 + bias^2)))
//
// That bounds queries, keys and values. It bounds what attention gives, which is a mean of values,
// and the hidden activations, since no activation function makes a value larger.
#include "engine/model/precision.h"

#include <math.h>

// Leaves room for rounding, and for kernels that scale a query by log2(e).
#define F16_ACTIVATION_LIMIT (TD_F16_MAX / 2)

static bool is_normed(const td_step_op *op)
{
    return op->kind == TD_STEP_HEAD ||
           (op->kind == TD_STEP_LINEAR && op->source == TD_FROM_RESIDUAL);
}

// Unlike fmax, it keeps a NaN.
static double larger(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

static td_square_sums *squares_of(const td_bounds *bounds, const td_model *model, int weight)
{
    const td_shards *shards = td_checkpoint_shards(model->checkpoint);

    return &bounds->squares[model->weights[weight].tensor - shards->tensors];
}

// `norm` has room for the op's gain and its bias.
static td_status add_op(td_bounds *bounds, const td_model *model, const td_step_op *op,
                        td_weight norm[2], td_error *error)
{
    const td_recipe recipes[] = {model->weights[op->norm.gain], model->weights[op->norm.bias]};
    const td_recipe *matrix = &model->weights[op->matrix];
    const float *gain = norm[0].data;
    const float *bias = norm[1].data;
    const double longest = sqrt(matrix->columns);

    TD_TRY(td_make_weights(norm, recipes, 2, TD_F32, (td_readers){.threads = 1}, error));
    for (int i = 0; i < matrix->columns; i++) {
        bounds->normed = larger(bounds->normed, longest * fabsf(gain[i]) + fabsf(bias[i]));
    }
    if (op->kind == TD_STEP_HEAD) {
        return TD_OK; // logits are f32
    }

    td_square_sums *squares = squares_of(bounds, model, op->matrix);
    if (!squares->scales) {
        *squares = (td_square_sums){TD_NEW(float, matrix->columns), TD_NEW(double, matrix->rows),
                                    matrix->transposed};
    }
    if (!squares->scales || !squares->sums) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < matrix->columns; i++) {
        squares->scales[i] += gain[i] * gain[i] + bias[i] * bias[i];
    }
    return TD_OK;
}

td_status td_bounds_prepare(td_bounds *bounds, const td_model *model, td_error *error)
{
    const size_t count = td_checkpoint_shards(model->checkpoint)->tensor_count;
    const int width = td_padded(model->shape.width);

    bounds->squares = TD_NEW(td_square_sums, count);
    if (!bounds->squares) {
        return td_fail_memory(error);
    }
    bounds->count = count;

    float *room = TD_NEW(float, 2 * (size_t)width);
    if (!room) {
        return td_fail_memory(error);
    }
    td_weight norm[] = {{room, 1, width}, {room + width, 1, width}};
    td_status status = TD_OK;
    for (size_t i = 0; i < model->op_count && status == TD_OK; i++) {
        if (is_normed(&model->ops[i])) {
            status = add_op(bounds, model, &model->ops[i], norm, error);
        }
    }
    td_free(room);
    return status;
}

void td_bounds_free(td_bounds *bounds)
{
    for (size_t i = 0; i < bounds->count; i++) {
        td_free(bounds->squares[i].scales);
        td_free(bounds->squares[i].sums);
    }
    td_free(bounds->squares);
}

double td_largest_activation(const td_bounds *bounds, const td_model *model)
{
    double largest = bounds->normed;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (op->kind == TD_STEP_LINEAR && is_normed(op)) {
            const td_recipe *matrix = &model->weights[op->matrix];
            const double *sums = squares_of(bounds, model, op->matrix)->sums;
            double sum = 0;

            for (int row = 0; row < matrix->rows; row++) {
                sum = larger(sum, sums[row]);
            }
            largest = larger(largest, sqrt(2 * sum * matrix->columns) +
                                          model->weights[op->bias].tensor->largest);
        }
    }
    return largest;
}

static const td_stored_tensor *find_beyond_f16(const td_model *model)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        if (weight->kind == TD_WEIGHT_MATRIX && weight->tensor->largest > TD_F16_MAX) {
            return weight->tensor;
        }
    }
    return NULL;
}

static bool is_stored_as(const td_model *model, td_dtype dtype)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        if (weight->kind == TD_WEIGHT_MATRIX && weight->tensor->header->dtype != dtype) {
            return false;
        }
    }
    return true;
}

// The bound is far above what most inputs reach, so it does not overrule a wanted f16.
td_status td_choose_dtype(td_model *model, const td_bounds *bounds, td_dtype wanted,
                          td_error *error)
{
    const td_stored_tensor *beyond = find_beyond_f16(model);

    if (wanted == TD_DTYPE_NONE) {
        const bool fits = !beyond && td_largest_activation(bounds, model) <= F16_ACTIVATION_LIMIT;

        wanted = fits && !is_stored_as(model, TD_BF16) ? TD_F16 : TD_BF16;
    }
    if (wanted == TD_F16 && beyond) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "tensor %s has values beyond f16's 65,504. Use --dtype bf16 or f32",
                       beyond->header->name);
    }
    model->shape.dtype = wanted;
    return TD_OK;
}
