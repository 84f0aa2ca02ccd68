// Shape rules of the ops that normalize the last axis.
#include "kernels/ops/shapes/norm.h"

#include <float.h>

td_norm_terms td_norm_terms_of(const td_op_call *call)
{
    const td_tensor *in = call->inputs;

    switch (call->op) {
    case TD_OP_layer_norm:
        return (td_norm_terms){.x = in[0], .gain = in[1], .bias = in[2], .centered = true};
    case TD_OP_add_rms_norm:
        return (td_norm_terms){.x = in[0], .before = in[1], .gain = in[2]};
    case TD_OP_rms_norm_add:
        return (td_norm_terms){.x = in[0], .gain = in[1], .after = in[2]};
    default:
        return (td_norm_terms){.x = in[0], .gain = in[1]};
    }
}

// As in PyTorch's rms_norm, the default is the precision of the arithmetic.
static td_status settle_eps(td_attributes *attributes, td_dtype dtype, td_error *error)
{
    if (!TD_HAS_ATTRIBUTE(attributes, eps)) {
        attributes->eps = dtype == TD_F64 ? DBL_EPSILON : FLT_EPSILON;
    }
    if (!(attributes->eps >= 0)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "eps is %g, expected 0 or more",
                       attributes->eps);
    }
    return TD_OK;
}

// x, residual: [..., n]; gamma, beta, weight: [n], of any float type. The outputs are like x, or
// like its sum with the residual.
td_status td_norm_shape(td_op_call *call, td_error *error)
{
    const td_norm_terms terms = td_norm_terms_of(call);
    const td_tensor *residual = td_is_present(&terms.before) ? &terms.before : &terms.after;
    const int64_t width = td_last_dim(&terms.x);

    TD_TRY(td_check_float(&terms.x, "x", error));
    TD_TRY(td_check_float(residual, "residual", error));
    TD_TRY(td_check_has_shape(residual, "residual", &terms.x.shape, error));
    TD_TRY(td_check_vector(&terms.gain, terms.centered ? "gamma" : "weight", width, error));
    TD_TRY(td_check_vector(&terms.bias, "beta", width, error));

    const td_dtype dtype = td_result_dtype((td_tensor[]){terms.x, *residual}, 2);

    td_set_output(call, 0, dtype, &terms.x.shape);
    if (td_is_present(&terms.before)) {
        td_set_output(call, 1, dtype, &terms.x.shape);
    }
    return settle_eps(&call->attributes, dtype, error);
}

static td_status check_angles(const td_tensor *cos, const td_tensor *x, const char *name,
                              td_error *error)
{
    const int64_t size = td_last_dim(x);
    td_shape whole = cos->shape;

    whole.dims[whole.rank - 1] = size;
    if ((td_last_dim(cos) != size && td_last_dim(cos) != size / 2) ||
        !td_broadcasts_to(&whole, &x->shape)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "cos has shape %s and %s has %s; expected a last axis of %lld or %lld, and "
                       "others that broadcast to %s's",
                       td_shape_text(&cos->shape).text, name, td_shape_text(&x->shape).text,
                       (long long)size, (long long)size / 2, name);
    }
    return TD_OK;
}

// q, k: [..., size]; their weights: [size]; cos, sin: [..., size], or [..., size / 2] for both
// halves, with leading axes that broadcast to those of q and of k. The outputs are like q and k.
td_status td_rope_shape(td_op_call *call, td_error *error)
{
    const td_op_input *declared = td_op_at(call->op)->inputs;
    const td_tensor *cos = &call->inputs[4];
    const td_tensor *sin = &call->inputs[5];
    const int64_t size = td_last_dim(&call->inputs[0]);

    for (int i = 0; i < call->input_count; i++) {
        TD_TRY(td_check_float(&call->inputs[i], declared[i].name, error));
        TD_TRY(td_check_rank(&call->inputs[i], declared[i].name, 1, TD_MAX_RANK, error));
    }
    if (size % 2 != 0 || td_last_dim(&call->inputs[1]) != size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "q has heads of size %lld and k of size %lld, expected one even size",
                       (long long)size, (long long)td_last_dim(&call->inputs[1]));
    }
    TD_TRY(td_check_has_shape(sin, "sin", &cos->shape, error));
    for (int i = 0; i < 2; i++) {
        const td_tensor *x = &call->inputs[i];

        TD_TRY(td_check_vector(&call->inputs[2 + i], declared[2 + i].name, size, error));
        TD_TRY(check_angles(cos, x, declared[i].name, error));
        td_set_output(call, i, x->dtype, &x->shape);
    }
    return settle_eps(&call->attributes, call->inputs[0].dtype, error);
}

td_rope_terms td_rope_terms_of(const td_op_call *call, int output)
{
    const td_tensor *in = call->inputs;
    td_shape heads = in[output].shape;
    td_tensor angles = in[4];

    heads.rank--;
    angles.shape.rank--;
    return (td_rope_terms){
        .x = in[output],
        .weight = in[2 + output],
        .cos = in[4],
        .sin = in[5],
        .heads = td_count_between(&heads, 0, heads.rank),
        .size = td_last_dim(&in[output]),
        .angles = td_last_dim(&in[4]),
        .walk = td_plan_walk(&heads, &angles, 1),
    };
}
