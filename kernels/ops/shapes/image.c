// Checks images, and the windows that slide over them.
#include "kernels/ops/shapes/image.h"

td_status td_check_image(const td_tensor *image, const char *name, td_error *error)
{
    if (td_spatial_rank(image) < 1 || td_spatial_rank(image) > TD_IMAGE_AXES) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s has shape %s, expected [batch, channels] and then 1 to 3 spatial axes",
                       name, td_shape_text(&image->shape).text);
    }
    if (td_plane_size(image) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has shape %s; no spatial axis may be empty",
                       name, td_shape_text(&image->shape).text);
    }
    return td_check_float(image, name, error);
}

td_status td_check_per_axis(const td_shape *values, const char *name, int64_t least,
                            const td_tensor *image, td_error *error)
{
    if (values->rank != 1 && values->rank != td_spatial_rank(image)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is %s, expected one value, or one for each spatial axis of %s", name,
                       td_shape_text(values).text, td_shape_text(&image->shape).text);
    }
    for (int axis = 0; axis < values->rank; axis++) {
        if (values->dims[axis] < least || values->dims[axis] > INT32_MAX) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected values from %lld to %s",
                           name, td_shape_text(values).text, (long long)least,
                           td_count_text(INT32_MAX).text);
        }
    }
    return TD_OK;
}

td_status td_check_windows(const td_op_call *call, const td_shape *taps, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];
    const char *name = TD_HAS_ATTRIBUTE(attributes, kernel_size) ? "kernel_size" : "w's kernel";

    TD_TRY(td_check_per_axis(taps, name, 1, x, error));
    TD_TRY(td_check_per_axis(&attributes->padding, "padding", 0, x, error));
    if (TD_HAS_ATTRIBUTE(attributes, stride)) {
        TD_TRY(td_check_per_axis(&attributes->stride, "stride", 1, x, error));
    }
    if (TD_HAS_ATTRIBUTE(attributes, dilation)) {
        TD_TRY(td_check_per_axis(&attributes->dilation, "dilation", 1, x, error));
    }
    return TD_OK;
}

static td_window window_of(const td_attributes *attributes, const td_shape *taps, int axis)
{
    return (td_window){
        .taps = td_per_axis(taps, axis),
        .stride =
            td_per_axis(TD_HAS_ATTRIBUTE(attributes, stride) ? &attributes->stride : taps, axis),
        .padding = td_per_axis(&attributes->padding, axis),
        .dilation =
            TD_HAS_ATTRIBUTE(attributes, dilation) ? td_per_axis(&attributes->dilation, axis) : 1,
    };
}

void td_windows_of(td_window *windows, const td_op_call *call, const td_shape *taps)
{
    const int missing = TD_IMAGE_AXES - td_spatial_rank(&call->inputs[0]);

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        windows[axis] = axis < missing ? (td_window){.taps = 1, .stride = 1, .dilation = 1}
                                       : window_of(&call->attributes, taps, axis - missing);
    }
}

td_status td_count_windows(td_shape *out, const td_op_call *call, const td_shape *taps,
                           td_error *error)
{
    const td_tensor *x = &call->inputs[0];

    for (int axis = 2; axis < x->shape.rank; axis++) {
        const td_window window = window_of(&call->attributes, taps, axis - 2);
        const int64_t size = x->shape.dims[axis];
        const int64_t overhang = call->attributes.ceil_mode ? window.stride - 1 : 0;
        const int64_t room = size + 2 * window.padding + overhang - td_window_span(&window);

        if (room < 0) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the kernel spans %lld along axis %d, and x, of shape %s, has %lld "
                           "there with its padding",
                           (long long)td_window_span(&window), axis, td_shape_text(&x->shape).text,
                           (long long)size + 2 * window.padding);
        }

        // A window that hangs over the end must still begin before the image is over.
        const int64_t last = room / window.stride;
        const bool begins_late = last * window.stride >= size + window.padding;
        out->dims[axis] = call->attributes.ceil_mode && begins_late ? last : last + 1;
    }
    return TD_OK;
}

td_status td_check_upsampling(td_upsampling mode, bool align_corners, const td_tensor *image,
                              td_error *error)
{
    const int axes = mode == TD_BILINEAR ? 2 : mode == TD_TRILINEAR ? 3 : td_spatial_rank(image);

    if (axes != td_spatial_rank(image)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is for %d spatial axes, not %d; linear takes any number",
                       td_upsampling_names[mode], axes, td_spatial_rank(image));
    }
    if (align_corners && mode < TD_LINEAR) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "align_corners goes only with linear, bilinear and trilinear");
    }
    return TD_OK;
}
