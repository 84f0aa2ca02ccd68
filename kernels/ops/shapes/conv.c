// The shape rules of conv, conv_transpose and conv_grad_weight.
#include "kernels/ops/shapes/image.h"

static td_shape taps_of(const td_tensor *weight)
{
    td_shape taps = {.rank = td_spatial_rank(weight)};

    memcpy(taps.dims, &weight->shape.dims[2], taps.rank * sizeof taps.dims[0]);
    return taps;
}

static td_status check_groups(int64_t groups, const td_tensor *tensor, const char *name, int axis,
                              td_error *error)
{
    if (groups < 1 || tensor->shape.dims[axis] % groups != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "groups is %lld, expected a divisor of the %lld channels of %s",
                       (long long)groups, (long long)tensor->shape.dims[axis], name);
    }
    return TD_OK;
}

// x: [batch, in, ...]; w: [out, in / groups, taps...].
static td_status plain_shape(td_shape *out, const td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_tensor *w = &call->inputs[1];
    const int64_t groups = call->attributes.groups;
    const td_shape taps = taps_of(w);

    TD_TRY(check_groups(groups, w, "w", 0, error));
    if (w->shape.dims[1] != x->shape.dims[1] / groups) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "w has shape %s, expected [out channels, %lld, ...] for x of shape %s in "
                       "%lld group%s",
                       td_shape_text(&w->shape).text, (long long)(x->shape.dims[1] / groups),
                       td_shape_text(&x->shape).text, (long long)groups, groups == 1 ? "" : "s");
    }
    out->dims[1] = w->shape.dims[0];
    return td_count_windows(out, call, &taps, error);
}

static td_status spread_size(int64_t *size, const td_window *window, int64_t extra, td_error *error)
{
    if (extra >= TD_MAX(window->stride, window->dilation)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "output_padding is %lld, expected less than the stride or the dilation",
                       (long long)extra);
    }
    if ((double)(*size - 1) * (double)window->stride > TD_MAX_IMAGE_SIDE) {
        return td_fail(error, TD_TOO_LARGE, "a stride of %s makes the result too large",
                       td_count_text(window->stride).text);
    }

    const int64_t whole = (*size - 1) * window->stride + td_window_span(window) + extra;
    if (whole <= 2 * window->padding) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "padding of %lld on each side leaves nothing of %lld outputs",
                       (long long)window->padding, (long long)whole);
    }
    *size = whole - 2 * window->padding;
    return TD_OK;
}

// x: [batch, in, ...]; w: [in, out / groups, taps...].
static td_status transposed_shape(td_shape *out, const td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];
    const td_tensor *w = &call->inputs[1];
    const td_shape taps = taps_of(w);
    td_window windows[TD_IMAGE_AXES];

    if (w->shape.dims[0] != x->shape.dims[1]) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "w has shape %s, expected [%lld, out channels / groups, ...] for x of "
                       "shape %s",
                       td_shape_text(&w->shape).text, (long long)x->shape.dims[1],
                       td_shape_text(&x->shape).text);
    }
    if (__builtin_mul_overflow(w->shape.dims[1], attributes->groups, &out->dims[1])) {
        return td_fail(error, TD_TOO_LARGE, "%s groups make the result too large",
                       td_count_text(attributes->groups).text);
    }
    TD_TRY(td_check_per_axis(&attributes->output_padding, "output_padding", 0, x, error));
    td_windows_of(windows, call, &taps);
    for (int axis = 0; axis < taps.rank; axis++) {
        TD_TRY(spread_size(&out->dims[2 + axis], &windows[TD_IMAGE_AXES - taps.rank + axis],
                           td_per_axis(&attributes->output_padding, axis), error));
    }
    return TD_OK;
}

// The two operands have one rank, and the result has their common dtype.
static td_status check_operands(const td_op_call *call, const char *second, td_error *error)
{
    const td_tensor *x = &call->inputs[0];

    TD_TRY(td_check_image(x, "x", error));
    TD_TRY(td_check_rank(&call->inputs[1], second, x->shape.rank, x->shape.rank, error));
    TD_TRY(td_check_float(&call->inputs[1], second, error));
    return check_groups(call->attributes.groups, x, "x", 1, error);
}

td_status td_conv_shape(td_op_call *call, td_error *error)
{
    td_shape out = call->inputs[0].shape;

    TD_TRY(check_operands(call, "w", error));

    const td_shape taps = taps_of(&call->inputs[1]);
    TD_TRY(td_check_windows(call, &taps, error));
    TD_TRY((call->op == TD_OP_conv ? plain_shape : transposed_shape)(&out, call, error));
    TD_TRY(td_check_vector(&call->inputs[2], "bias", out.dims[1], error));
    td_set_output(call, 0, td_result_dtype(call->inputs, 2), &out);
    return TD_OK;
}

// x: [batch, in, ...]; grad: like conv's result, [batch, out, ...]. The result is like conv's w.
td_status td_conv_grad_shape(td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];
    const td_tensor *grad = &call->inputs[1];
    td_shape expected = x->shape;
    td_shape weight = x->shape;

    TD_TRY(check_operands(call, "grad", error));
    TD_TRY(check_groups(attributes->groups, grad, "grad", 1, error));
    TD_TRY(td_check_windows(call, &attributes->kernel_size, error));
    TD_TRY(td_count_windows(&expected, call, &attributes->kernel_size, error));
    expected.dims[1] = grad->shape.dims[1];
    TD_TRY(td_check_has_shape(grad, "grad", &expected, error));

    weight.dims[0] = grad->shape.dims[1];
    weight.dims[1] /= attributes->groups;
    for (int axis = 2; axis < weight.rank; axis++) {
        weight.dims[axis] = td_per_axis(&attributes->kernel_size, axis - 2);
    }
    td_set_output(call, 0, td_result_dtype(call->inputs, 2), &weight);
    return TD_OK;
}

td_convolution td_convolution_of(const td_op_call *call)
{
    const td_attributes *attributes = &call->attributes;
    const bool is_gradient = call->op == TD_OP_conv_grad_weight;
    td_convolution convolution = {
        .out = is_gradient ? call->inputs[1] : call->outputs[0],
        .x = call->inputs[0],
        .weight = is_gradient ? call->outputs[0] : call->inputs[1],
        .bias = is_gradient ? (td_tensor){0} : call->inputs[2],
        .groups = attributes->groups,
        .transposed = call->op == TD_OP_conv_transpose,
        .activates = TD_HAS_ATTRIBUTE(attributes, activation),
        .activation = attributes->activation,
        .tf32 = attributes->tf32,
    };
    const td_shape taps = taps_of(&convolution.weight);

    td_windows_of(convolution.windows, call, &taps);
    return convolution;
}
