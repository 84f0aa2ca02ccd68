// f16 is the more precise 16-bit type, and is chosen only where it provably cannot overflow.
//
// A norm gives y = gain * z + bias, where the length of z is at most sqrt(width). So for a row w of
// the matrix that follows it, by Cauchy-Schwarz,
//
//   |w . y| <= sqrt(width) (|w * gain| + |w * bias|) <= sqrt(2 width sum(w^2 (gain^2 + bias^2)))
//
// That bounds queries, keys and values. It bounds what attention gives, which is a mean of values,
// and the hidden activations, since no activation function makes a value larger. A gated one is at
// most the product of its two rows' bounds. A head's norm gives at most sqrt(head size) |gain|, and
// a rotation multiplies the larger of a pair by at most sqrt(2) times its scale. What joins the
// residual stream, normed or not, is f32.
//
// But on a GPU, an encoder's residual stream and what joins it have the model's dtype. There a row
// w of a sublayer's last product gives at most |w| times the length of the vector of its inputs'
// bounds.
#include "engine/model/precision.h"

#include <math.h>

// Leaves room for rounding, and for kernels that scale a query by log2(e).
#define F16_ACTIVATION_LIMIT (TD_F16_MAX / 2)

// Nothing scales an encoder's sums, so they need room only for rounding.
#define F16_SUM_LIMIT 62000

static bool is_summed(const td_step_op *op)
{
    return op->kind == TD_STEP_LINEAR && op->post_norm.kind != TD_NO_NORM;
}

static bool is_normed(const td_step_op *op)
{
    return op->kind == TD_STEP_HEAD ||
           (op->kind == TD_STEP_LINEAR && op->source == TD_FROM_RESIDUAL);
}

// The norm that such an op's input has been through. In an encoder, that ended an earlier op.
static const td_step_norm *norm_before(const td_step_op *op)
{
    if (op->norm.kind != TD_NO_NORM) {
        return &op->norm;
    }
    while (op->post_norm.kind == TD_NO_NORM) {
        op--;
    }
    return &op->post_norm;
}

// Unlike fmax, it keeps a NaN.
static double larger(double a, double b)
{
    return isnan(a) || a > b ? a : b;
}

static td_square_sums *squares_of(const td_bounds *bounds, const td_model *model,
                                  const td_part *part)
{
    return &bounds->squares[part->tensor - td_checkpoint_shards(model->checkpoint)->tensors];
}

// With no gain, it asks for the squares of the rows' own lengths.
static td_status ask_for_squares(td_square_sums *squares, const td_recipe *matrix,
                                 const td_part *part, const float *gain, const float *bias,
                                 td_error *error)
{
    if (!squares->scales) {
        *squares = (td_square_sums){TD_NEW(float, matrix->columns), TD_NEW(double, part->outputs),
                                    matrix->transposed};
    }
    if (!squares->scales || !squares->sums) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < matrix->columns; i++) {
        squares->scales[i] += gain ? gain[i] * gain[i] + bias[i] * bias[i] : 1;
    }
    return TD_OK;
}

// `norm` has room for the op's gain and its bias.
static td_status add_op(td_bounds *bounds, const td_model *model, const td_step_op *op,
                        td_weight norm[2], td_error *error)
{
    const td_recipe recipes[] = {model->weights[norm_before(op)->gain],
                                 model->weights[norm_before(op)->bias]};
    const td_recipe *matrix = &model->weights[op->matrix];
    const float *gain = norm[0].data;
    const float *bias = norm[1].data;
    const double longest = sqrt(matrix->columns);

    memset(norm[1].data, 0, matrix->columns * sizeof(float));
    TD_TRY(td_make_weights(norm, recipes, norm_before(op)->kind == TD_LAYER_NORM ? 2 : 1, TD_F32,
                           (td_readers){.threads = 1}, error));
    for (int i = 0; i < matrix->columns; i++) {
        bounds->normed = larger(bounds->normed, longest * fabsf(gain[i]) + fabsf(bias[i]));
    }
    if (op->kind == TD_STEP_HEAD) {
        return TD_OK; // logits are f32
    }
    for (const td_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        TD_TRY(ask_for_squares(squares_of(bounds, model, part), matrix, part, gain, bias, error));
    }
    return TD_OK;
}

static bool is_stored_as(const td_model *model, td_dtype dtype)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        for (int j = 0; weight->kind == TD_WEIGHT_MATRIX && j < weight->part_count; j++) {
            if (weight->parts[j].tensor->header->dtype != dtype) {
                return false;
            }
        }
    }
    return true;
}

td_status td_bounds_prepare(td_bounds *bounds, const td_model *model, td_dtype wanted,
                            td_error *error)
{
    const size_t count = td_checkpoint_shards(model->checkpoint)->tensor_count;
    const int width = td_padded(model->shape.width);

    if (wanted != TD_DTYPE_NONE || model->overflows_f16 || is_stored_as(model, TD_BF16)) {
        return TD_OK;
    }
    bounds->squares = TD_NEW(td_square_sums, count);
    if (!bounds->squares) {
        return td_fail_memory(error);
    }
    bounds->count = count;

    float *room = TD_NEW(float, 2 * (size_t)width);
    if (!room) {
        return td_fail_memory(error);
    }
    td_weight norm[] = {{room, 1, width, TD_PLAIN}, {room + width, 1, width, TD_PLAIN}};
    td_status status = TD_OK;
    for (size_t i = 0; i < model->op_count && status == TD_OK; i++) {
        const td_recipe *matrix = &model->weights[model->ops[i].matrix];

        if (is_normed(&model->ops[i])) {
            status = add_op(bounds, model, &model->ops[i], norm, error);
        } else if (is_summed(&model->ops[i])) {
            status = ask_for_squares(squares_of(bounds, model, matrix->parts), matrix,
                                     matrix->parts, NULL, NULL, error);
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

static double largest_element(const td_recipe *weight)
{
    double largest = 0;

    for (int i = 0; i < weight->part_count; i++) {
        largest = larger(largest, weight->parts[i].tensor->largest);
    }
    return largest + weight->adds_one;
}

// Of one output of one part, in a product that follows a norm.
static double bound_output(const td_bounds *bounds, const td_model *model, const td_step_op *op,
                           int part, int output)
{
    const td_recipe *matrix = &model->weights[op->matrix];
    const double sum = squares_of(bounds, model, &matrix->parts[part])->sums[output];

    return sqrt((norm_before(op)->kind == TD_LAYER_NORM ? 2 : 1) * sum * matrix->columns) +
           (op->has_bias ? model->weights[op->bias].parts[part].tensor->largest : 0);
}

static double bound_product(const td_bounds *bounds, const td_model *model, const td_step_op *op)
{
    const td_recipe *matrix = &model->weights[op->matrix];
    double largest = 0;

    for (int part = 0; part < matrix->part_count; part++) {
        for (int output = 0; output < matrix->parts[part].outputs; output++) {
            const double own = bound_output(bounds, model, op, part, output);
            const double gate =
                op->gated && part == 1 ? bound_output(bounds, model, op, 0, output) : 0;

            largest = larger(largest, larger(own, own * gate));
        }
    }
    return largest;
}

// `raw` bounds what the attention reads.
static double bound_heads(const td_model *model, const td_step_op *op, double raw)
{
    const double unrotated = op->query_norm.kind == TD_NO_NORM
                                 ? raw
                                 : sqrt(model->shape.head_size) *
                                       larger(largest_element(&model->weights[op->query_norm.gain]),
                                              largest_element(&model->weights[op->key_norm.gain]));

    return unrotated * (op->rotary.pairs > 0 ? fmax(M_SQRT2 * op->rotary.scale, 1) : 1);
}

// No activation that is stored in the model's dtype exceeds this, for any input.
static double largest_activation(const td_bounds *bounds, const td_model *model)
{
    double largest = bounds->normed;
    double raw = 0;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (op->kind == TD_STEP_LINEAR && is_normed(op)) {
            const double product = bound_product(bounds, model, op);

            raw = op->sink == TD_TO_RAW ? product : raw;
            largest = larger(largest, product);
        } else if (op->kind == TD_STEP_ATTENTION && td_reads_raw(op)) {
            largest = larger(largest, bound_heads(model, op, raw));
        }
    }
    return largest;
}

// Its inputs come of the last part of the product before it: the values, or the hidden features.
static double bound_summed(const td_bounds *bounds, const td_model *model, const td_step_op *op)
{
    const td_step_op *source = op - (op->source == TD_FROM_ATTENDED ? 2 : 1);
    const td_recipe *matrix = &model->weights[op->matrix];
    const int part = model->weights[source->matrix].part_count - 1;
    double inputs = 0;
    double longest = 0;

    for (int i = 0; i < matrix->columns; i++) {
        inputs += pow(bound_output(bounds, model, source, part, i), 2);
    }
    for (int i = 0; i < matrix->rows; i++) {
        longest = larger(longest, squares_of(bounds, model, matrix->parts)->sums[i]);
    }
    return sqrt(longest * inputs) + largest_element(&model->weights[op->bias]);
}

// Of an encoder's residual stream, before and after each sum's norm. In any other model it is 0.
static double largest_sum(const td_bounds *bounds, const td_model *model)
{
    double largest = 0;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (is_summed(op)) {
            const double normed =
                sqrt(model->shape.width) * largest_element(&model->weights[op->post_norm.gain]) +
                largest_element(&model->weights[op->post_norm.bias]);

            largest =
                larger(largest, larger(bounds->normed + bound_summed(bounds, model, op), normed));
        }
    }
    return largest;
}

static const td_stored_tensor *find_beyond_f16(const td_model *model)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const td_recipe *weight = &model->weights[i];

        for (int j = 0; weight->kind == TD_WEIGHT_MATRIX && j < weight->part_count; j++) {
            if (weight->parts[j].tensor->largest > TD_F16_MAX) {
                return weight->parts[j].tensor;
            }
        }
    }
    return NULL;
}

// The bound is far above what most inputs reach, so it does not overrule a wanted f16.
td_status td_choose_dtype(td_model *model, const td_bounds *bounds, td_dtype wanted,
                          td_error *error)
{
    const td_stored_tensor *beyond = find_beyond_f16(model);

    if (wanted == TD_DTYPE_NONE) {
        const bool fits = bounds->squares && !beyond &&
                          largest_activation(bounds, model) <= F16_ACTIVATION_LIMIT &&
                          largest_sum(bounds, model) <= F16_SUM_LIMIT;

        wanted = fits ? TD_F16 : TD_BF16;
    }
    if (wanted == TD_F16 && beyond) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "tensor %s has values beyond f16's 65,504. Use --dtype bf16 or f32",
                       beyond->header->name);
    }
    model->shape.dtype = wanted;
    return TD_OK;
}
