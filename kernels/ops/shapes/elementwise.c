// Shape rules of the ops that work on each element by itself.
#include "kernels/ops/formulas.h"

static td_status check_has_bits(const td_op_call *call, td_dtype dtype, td_error *error)
{
    return td_is_bitwise(call->op) && td_is_float(dtype)
               ? td_fail(error, TD_INVALID_ARGUMENT,
                         "it takes integers or bools, not %s. Compare or cast first",
                         td_dtype_name(dtype))
               : TD_OK;
}

td_status td_unary_shape(td_op_call *call, td_error *error)
{
    const td_op_id op = call->op;
    const td_dtype dtype = td_result_dtype(call->inputs, 1);
    const bool needs_numbers = op == TD_OP_relu || op == TD_OP_abs || op == TD_OP_neg ||
                               op == TD_OP_floor || op == TD_OP_round;
    const bool is_exact = needs_numbers || op == TD_OP_bitwise_not;

    TD_TRY(check_has_bits(call, dtype, error));
    if (needs_numbers && dtype == TD_BOOL) {
        return td_fail(error, TD_INVALID_ARGUMENT, "x is bool, expected numbers. Cast it first");
    }
    td_set_output(call, 0, is_exact ? dtype : td_real_dtype(dtype), &call->inputs[0].shape);
    return TD_OK;
}

// NumPy's kinds, in their order: bool, unsigned, signed, float.
static int numpy_kind(td_dtype dtype)
{
    return td_is_float(dtype) ? 3 : dtype == TD_BOOL ? 0 : dtype == TD_U8 ? 1 : 2;
}

td_status td_cast_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    td_dtype dtype = call->attributes.dtype;

    if (call->op == TD_OP_cast_like) {
        dtype = call->inputs[1].dtype;
        TD_TRY(td_check_has_shape(x, "the new value", &call->inputs[1].shape, error));
        if (numpy_kind(x->dtype) > numpy_kind(dtype)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the new value is %s, which an array of %s cannot hold. Cast one first",
                           td_dtype_name(x->dtype), td_dtype_name(dtype));
        }
    }
    td_set_output(call, 0, dtype, &x->shape);
    return TD_OK;
}

td_status td_binary_shape(td_op_call *call, td_error *error)
{
    td_dtype dtype = td_result_dtype(call->inputs, 2);
    td_shape shape;

    TD_TRY(td_broadcast(&shape, &call->inputs[0].shape, &call->inputs[1].shape, error));
    TD_TRY(check_has_bits(call, dtype, error));
    if (dtype == TD_BOOL && (call->op == TD_OP_sub || call->op == TD_OP_pow ||
                             call->op == TD_OP_floor_divide || call->op == TD_OP_remainder)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a and b are both bool, expected numbers. Cast one first");
    }
    if (call->op == TD_OP_div || call->op == TD_OP_atan2) {
        dtype = td_real_dtype(dtype);
    }
    td_set_output(call, 0, td_is_comparison(call->op) ? TD_BOOL : dtype, &shape);
    return TD_OK;
}

td_status td_where_shape(td_op_call *call, td_error *error)
{
    const td_tensor *condition = &call->inputs[0];
    td_shape shape;

    TD_TRY(td_check_dtype(condition, "condition", TD_BOOL, error));
    TD_TRY(td_broadcast(&shape, &call->inputs[1].shape, &call->inputs[2].shape, error));
    TD_TRY(td_broadcast(&shape, &condition->shape, &shape, error));
    td_set_output(call, 0, td_result_dtype(&call->inputs[1], 2), &shape);
    return TD_OK;
}

static td_status check_beta(double beta, const char *name, td_error *error)
{
    if (beta >= 1) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %g, expected less than 1", name, beta);
    }
    return TD_OK;
}

// param, grad, m and v have one shape, and each its own float dtype, which its output keeps.
td_status td_adamw_shape(td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_shape *shape = &call->inputs[0].shape;

    for (int i = 0; i < call->input_count; i++) {
        const char *name = td_op_at(call->op)->inputs[i].name;

        TD_TRY(td_check_float(&call->inputs[i], name, error));
        TD_TRY(td_check_has_shape(&call->inputs[i], name, shape, error));
    }
    TD_TRY(check_beta(attributes->beta1, "beta1", error));
    TD_TRY(check_beta(attributes->beta2, "beta2", error));
    if (!attributes->step.input.data && attributes->step.integer < 1) {
        return td_fail_step(error, attributes->step.integer);
    }
    td_set_output(call, 0, call->inputs[0].dtype, shape);
    td_set_output(call, 1, call->inputs[2].dtype, shape);
    td_set_output(call, 2, call->inputs[3].dtype, shape);
    return TD_OK;
}
