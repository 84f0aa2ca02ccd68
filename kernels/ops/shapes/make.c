// The shape rule of the ops that make a tensor from nothing.
#include <math.h>

#include "kernels/ops/shapes/rules.h"

static bool fits(const td_number *value, td_dtype dtype)
{
    const double whole = trunc(value->real);

    switch (dtype) {
    case TD_I64:
        return value->dtype != TD_F64 || (whole >= -0x1p63 && whole < 0x1p63);
    case TD_I32:
        return whole >= INT32_MIN && whole <= INT32_MAX;
    case TD_U8:
        return whole >= 0 && whole <= UINT8_MAX;
    default:
        return true;
    }
}

static td_status check_full(td_attributes *attributes, td_error *error)
{
    const td_number *value = &attributes->value;

    if (!TD_HAS_ATTRIBUTE(attributes, dtype)) {
        if (value->input.data) {
            return td_fail(error, TD_INVALID_ARGUMENT, "value is an input, so dtype must be given");
        }
        attributes->dtype = value->dtype == TD_F64 ? TD_F32 : value->dtype;
    }
    if (!value->input.data && !fits(value, attributes->dtype)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "value is %.15g, which %s cannot hold",
                       value->real, td_dtype_name(attributes->dtype));
    }
    return TD_OK;
}

td_status td_make_shape(td_op_call *call, td_error *error)
{
    td_attributes *attributes = &call->attributes;

    if (call->op == TD_OP_full) {
        TD_TRY(check_full(attributes, error));
    } else if (call->op != TD_OP_arange && !td_is_float(attributes->dtype)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "dtype is %s, expected f64, f32, f16 or bf16",
                       td_dtype_name(attributes->dtype));
    } else if (attributes->dtype == TD_BOOL) {
        return td_fail(error, TD_INVALID_ARGUMENT, "dtype is bool, expected a type of number");
    }
    td_set_output(call, 0, attributes->dtype, &attributes->shape);
    return TD_OK;
}
