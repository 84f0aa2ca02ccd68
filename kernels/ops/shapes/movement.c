// Shape rules and plans of the ops that only move elements.
#include "kernels/ops/shapes/movement.h"

td_status td_reshape_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_shape *wanted = &call->attributes.shape;
    const int64_t count = td_element_count(x);
    td_shape shape = *wanted;
    int open_axis = -1;

    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < -1 || (shape.dims[axis] == -1 && open_axis >= 0)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "shape is %s, expected no negative dimension but a single -1",
                           td_shape_text(wanted).text);
        }
        if (shape.dims[axis] == -1) {
            shape.dims[open_axis = axis] = 1;
        }
    }
    TD_TRY(td_check_shape(x->dtype, &shape, error));

    const int64_t known = td_count_between(&shape, 0, shape.rank);
    if (open_axis >= 0 && known == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "shape is %s, where a 0 leaves the -1 undecided",
                       td_shape_text(wanted).text);
    }
    if (open_axis >= 0 ? count % known != 0 : count != known) {
        return td_fail(
            error, TD_INVALID_ARGUMENT, "x has shape %s, and its %s elements do not make shape %s",
            td_shape_text(&x->shape).text, td_count_text(count).text, td_shape_text(wanted).text);
    }
    if (open_axis >= 0) {
        shape.dims[open_axis] = count / known;
    }
    td_set_output(call, 0, x->dtype, &shape);
    return TD_OK;
}

// Counts a slice's bound from the front, and holds it within [least, least + size].
static int64_t clamp_bound(int64_t bound, int64_t least, int64_t size)
{
    bound += bound < 0 ? size : 0;
    return TD_MIN(TD_MAX(bound, least), least + size);
}

// Leaves `start` as the first index taken.
td_status td_slice_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    td_attributes *attributes = &call->attributes;
    td_shape shape = x->shape;

    TD_TRY(td_check_rank(x, "x", 1, TD_MAX_RANK, error));
    TD_TRY(td_check_axis(&attributes->axis, &shape, error));
    if (attributes->step.integer == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "step is 0, expected any other integer");
    }

    // A step beyond the size takes no more than the first, and so nothing below can overflow.
    const int64_t size = shape.dims[attributes->axis];
    const int64_t step = TD_MIN(TD_MAX(attributes->step.integer, -size - 1), size + 1);
    const int64_t least = step > 0 ? 0 : -1;
    const int64_t first = step > 0 ? 0 : size - 1;
    const int64_t end = step > 0 ? size : -1;
    const int64_t start =
        TD_HAS_ATTRIBUTE(attributes, start) ? clamp_bound(attributes->start, least, size) : first;
    const int64_t stop =
        TD_HAS_ATTRIBUTE(attributes, stop) ? clamp_bound(attributes->stop, least, size) : end;
    const int64_t count =
        step > 0 ? TD_DIVIDE_UP(stop - start, step) : TD_DIVIDE_UP(start - stop, -step);

    attributes->start = start;
    attributes->step.integer = step;
    shape.dims[attributes->axis] = TD_MAX(count, 0);
    td_set_output(call, 0, x->dtype, &shape);
    return TD_OK;
}

td_block_copy td_plan_slice(const td_op_call *call)
{
    const td_attributes *attributes = &call->attributes;
    const td_axis_view in = td_view_axis(&call->inputs[0].shape, attributes->axis);
    const int64_t count = call->outputs[0].shape.dims[attributes->axis];
    const bool is_one_block = attributes->step.integer == 1 || count == 1;

    return (td_block_copy){
        .rows = in.outer,
        .blocks = is_one_block ? 1 : count,
        .length = is_one_block ? count * in.inner : in.inner,
        .in_start = attributes->start * in.inner,
        .in_pitch = in.size * in.inner,
        .in_step = is_one_block ? 0 : attributes->step.integer * in.inner,
        .out_pitch = count * in.inner,
    };
}

td_status td_concat_shape(td_op_call *call, td_error *error)
{
    const td_tensor *first = &call->inputs[0];
    int64_t *axis = &call->attributes.axis;
    td_dtype dtype = TD_DTYPE_NONE;
    td_shape shape = first->shape;
    int64_t total = 0;

    TD_TRY(td_check_rank(first, "input 0", 1, TD_MAX_RANK, error));
    TD_TRY(td_check_axis(axis, &shape, error));
    for (int i = 0; i < call->input_count; i++) {
        const td_tensor *x = &call->inputs[i];

        shape.dims[*axis] = x->shape.dims[*axis];
        if (!td_same_shape(&x->shape, &shape)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "input %d has shape %s, expected %s in all but axis %lld", i,
                           td_shape_text(&x->shape).text, td_shape_text(&first->shape).text,
                           (long long)*axis);
        }
        total += shape.dims[*axis];
        dtype = td_promote(dtype, x->dtype);
    }
    shape.dims[*axis] = total;
    td_set_output(call, 0, dtype, &shape);
    return TD_OK;
}

td_block_copy td_plan_concat(const td_op_call *call, int input, const td_block_copy *before)
{
    const td_axis_view in = td_view_axis(&call->inputs[input].shape, call->attributes.axis);

    return (td_block_copy){
        .rows = in.outer,
        .blocks = 1,
        .length = in.size * in.inner,
        .in_pitch = in.size * in.inner,
        .out_start = before->out_start + before->length,
        .out_pitch = call->outputs[0].shape.dims[call->attributes.axis] * in.inner,
    };
}

// The result has x's shape, with that of the indices in place of the axis.
td_status td_gather_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_tensor *indices = &call->inputs[1];
    td_shape shape = {0};

    TD_TRY(td_check_rank(x, "x", 1, TD_MAX_RANK, error));
    TD_TRY(td_check_axis(&call->attributes.axis, &x->shape, error));
    TD_TRY(td_check_rank(indices, "indices", 0, TD_MAX_RANK + 1 - x->shape.rank, error));
    if (td_is_float(indices->dtype) || indices->dtype == TD_BOOL) {
        return td_fail(error, TD_INVALID_ARGUMENT, "indices is %s, expected i64, i32 or u8",
                       td_dtype_name(indices->dtype));
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (axis != call->attributes.axis) {
            shape.dims[shape.rank++] = x->shape.dims[axis];
            continue;
        }
        for (int i = 0; i < indices->shape.rank; i++) {
            shape.dims[shape.rank++] = indices->shape.dims[i];
        }
    }
    td_set_output(call, 0, x->dtype, &shape);
    return TD_OK;
}

td_block_copy td_plan_gather(const td_op_call *call)
{
    const td_axis_view in = td_view_axis(&call->inputs[0].shape, call->attributes.axis);
    const int64_t count = td_element_count(&call->inputs[1]);

    return (td_block_copy){
        .rows = in.outer,
        .blocks = count,
        .length = in.inner,
        .in_pitch = in.size * in.inner,
        .in_step = in.inner,
        .out_pitch = count * in.inner,
    };
}

td_status td_scatter_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_tensor *values = &call->inputs[2];

    TD_TRY(td_gather_shape(call, error));
    TD_TRY(td_check_has_shape(values, "values", &call->outputs[0].shape, error));
    TD_TRY(td_check_dtype(values, "values", x->dtype, error));
    td_set_output(call, 0, x->dtype, &x->shape);
    return TD_OK;
}

td_block_copy td_plan_scatter(const td_op_call *call)
{
    const td_axis_view out = td_view_axis(&call->inputs[0].shape, call->attributes.axis);

    return (td_block_copy){
        .rows = out.outer,
        .blocks = out.size,
        .length = out.inner,
        .in_pitch = td_element_count(&call->inputs[1]) * out.inner,
        .in_step = out.inner,
        .out_pitch = out.size * out.inner,
    };
}
