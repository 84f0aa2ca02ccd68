// Shape rules of the ops that work along one axis: reductions, running totals and order.
#include "kernels/ops/shapes/lines.h"

td_axis_view td_lines_of(const td_op_call *call)
{
    if (TD_HAS_ATTRIBUTE(&call->attributes, axis)) {
        return td_view_axis(&call->inputs[0].shape, call->attributes.axis);
    }
    return (td_axis_view){.outer = 1, .size = td_element_count(&call->inputs[0]), .inner = 1};
}

static td_status settle_axis(td_op_call *call, td_error *error)
{
    return TD_HAS_ATTRIBUTE(&call->attributes, axis)
               ? td_check_axis(&call->attributes.axis, &call->inputs[0].shape, error)
               : TD_OK;
}

static void set_reduced_output(td_op_call *call, td_dtype dtype)
{
    const td_attributes *attributes = &call->attributes;
    const td_shape *shape = &call->inputs[0].shape;
    td_shape reduced = {0};

    for (int axis = 0; axis < shape->rank; axis++) {
        if (TD_HAS_ATTRIBUTE(attributes, axis) && axis != attributes->axis) {
            reduced.dims[reduced.rank++] = shape->dims[axis];
        } else if (attributes->keepdims) {
            reduced.dims[reduced.rank++] = 1;
        }
    }
    td_set_output(call, 0, dtype, &reduced);
}

static td_status check_has_values(const td_op_call *call, td_error *error)
{
    if (td_lines_of(call).size == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "x has shape %s, so there is no value to choose from",
                       td_shape_text(&call->inputs[0].shape).text);
    }
    return TD_OK;
}

td_status td_reduce_shape(td_op_call *call, td_error *error)
{
    const td_dtype dtype = td_result_dtype(call->inputs, call->input_count);

    TD_TRY(settle_axis(call, error));
    switch (call->op) {
    case TD_OP_mulsum:
        set_reduced_output(call, td_total_dtype(dtype));
        return td_check_has_shape(&call->inputs[1], "y", &call->inputs[0].shape, error);
    case TD_OP_sum:
    case TD_OP_prod:
        set_reduced_output(call, td_total_dtype(dtype));
        return TD_OK;
    case TD_OP_min:
    case TD_OP_max:
        set_reduced_output(call, dtype);
        return check_has_values(call, error);
    case TD_OP_argmin:
    case TD_OP_argmax:
        set_reduced_output(call, TD_I64);
        return check_has_values(call, error);
    default:
        set_reduced_output(call, td_real_dtype(dtype));
        return TD_OK;
    }
}

td_status td_median_shape(td_op_call *call, td_error *error)
{
    TD_TRY(settle_axis(call, error));
    set_reduced_output(call, td_real_dtype(td_result_dtype(call->inputs, 1)));
    return TD_OK;
}

// With no axis the output is flat, as in NumPy.
td_status td_scan_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_shape flat = {1, {td_element_count(x)}};

    td_set_output(call, 0, td_total_dtype(td_result_dtype(x, 1)),
                  TD_HAS_ATTRIBUTE(&call->attributes, axis) ? &x->shape : &flat);
    return settle_axis(call, error);
}

td_status td_sort_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const int64_t k = call->attributes.k;
    td_shape shape = x->shape;

    TD_TRY(settle_axis(call, error));
    if (call->op != TD_OP_topk) {
        td_set_output(call, 0, call->op == TD_OP_sort ? x->dtype : TD_I64, &shape);
        return TD_OK;
    }

    const int64_t size = td_lines_of(call).size;
    const int64_t least = shape.rank == 0; // rank 0 has no axis to leave empty

    if (k < least || k > size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "k is %lld, expected %lld to %lld for axis %lld of shape %s", (long long)k,
                       (long long)least, (long long)size, (long long)call->attributes.axis,
                       td_shape_text(&shape).text);
    }
    if (shape.rank > 0) {
        shape.dims[call->attributes.axis] = k;
    }
    td_set_output(call, 0, x->dtype, &shape);
    td_set_output(call, 1, TD_I64, &shape);
    return TD_OK;
}
