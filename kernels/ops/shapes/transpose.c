// The shape rule of transpose.
#include "kernels/ops/shapes/transpose.h"

// Leaves `axes` complete, and counted from the front.
static td_status settle_axes(td_attributes *attributes, const td_shape *shape, td_error *error)
{
    const td_shape given = attributes->axes;
    td_shape *axes = &attributes->axes;
    unsigned seen = 0;

    if (!TD_HAS_ATTRIBUTE(attributes, axes)) {
        for (axes->rank = 0; axes->rank < shape->rank; axes->rank++) {
            axes->dims[axes->rank] = shape->rank - 1 - axes->rank;
        }
    }
    for (int i = 0; i < axes->rank; i++) {
        TD_TRY(td_check_axis(&axes->dims[i], shape, error));
        seen |= 1u << axes->dims[i];
    }
    if (axes->rank != shape->rank || seen != (1u << shape->rank) - 1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "axes is %s, expected each axis of shape %s exactly once",
                       td_shape_text(&given).text, td_shape_text(shape).text);
    }
    return TD_OK;
}

td_status td_transpose_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    td_shape shape = x->shape;

    TD_TRY(settle_axes(&call->attributes, &x->shape, error));
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = x->shape.dims[call->attributes.axes.dims[i]];
    }
    td_set_output(call, 0, x->dtype, &shape);
    return TD_OK;
}

static void add_axis(td_permutation *permutation, int64_t dim, int64_t in_stride,
                     int64_t out_stride)
{
    permutation->dims[permutation->rank] = dim;
    permutation->in_strides[permutation->rank] = in_stride;
    permutation->out_strides[permutation->rank++] = out_stride;
}

td_permutation td_plan_permutation(const td_op_call *call)
{
    const td_shape *shape = &call->inputs[0].shape;
    td_permutation plan = {0};
    int64_t out_stride = 1;

    for (int i = shape->rank - 1; i >= 0; i--) {
        const int axis = (int)call->attributes.axes.dims[i];
        const int64_t dim = shape->dims[axis];
        const int64_t in_stride = td_count_between(shape, axis + 1, shape->rank);
        const int last = plan.rank - 1;

        if (last >= 0 && in_stride == plan.in_strides[last] * plan.dims[last]) {
            plan.dims[last] *= dim;
        } else if (dim != 1) {
            add_axis(&plan, dim, in_stride, out_stride);
        }
        out_stride *= dim;
    }
    if (plan.rank == 0) {
        add_axis(&plan, 1, 1, 1);
    }
    return plan;
}

td_matrices td_view_matrices(const td_permutation *permutation)
{
    td_matrices view = {
        .rows = permutation->dims[0], .in_stride = permutation->in_strides[0], .count = 1};

    for (int axis = 1; axis < permutation->rank; axis++) {
        if (permutation->in_strides[axis] == 1) {
            view.columns = permutation->dims[axis];
            view.out_stride = permutation->out_strides[axis];
        } else {
            view.count *= permutation->dims[axis];
            add_axis(&view.batch, permutation->dims[axis], permutation->in_strides[axis],
                     permutation->out_strides[axis]);
        }
    }
    return view;
}
