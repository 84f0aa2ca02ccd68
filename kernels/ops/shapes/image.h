// What the shape rules of the ops on images share.
#ifndef TD_OPS_SHAPES_IMAGE_H
#define TD_OPS_SHAPES_IMAGE_H

#include "kernels/ops/image.h"
#include "kernels/ops/shapes/rules.h"

// Floats, with a batch, channels, and 1 to 3 spatial axes that are not empty.
td_status td_check_image(const td_tensor *image, const char *name, td_error *error);

// An attribute that has one value for all of the image's spatial axes, or one for each.
td_status td_check_per_axis(const td_shape *values, const char *name, int64_t least,
                            const td_tensor *image, td_error *error);

// `axis` counts the image's own spatial axes.
static inline int64_t td_per_axis(const td_shape *values, int axis)
{
    return values->dims[values->rank == 1 ? 0 : axis];
}

// Checks the call's stride, padding and dilation, where it has them, for a kernel of `taps`.
td_status td_check_windows(const td_op_call *call, const td_shape *taps, td_error *error);

// Those of a checked call. With no stride, windows lie side by side.
void td_windows_of(td_window *windows, const td_op_call *call, const td_shape *taps);

// From the first tap to the last, both included.
static inline int64_t td_window_span(const td_window *window)
{
    return (window->taps - 1) * window->dilation + 1;
}

// Sets the spatial sizes of `out` to the number of windows that fit on the call's padded input.
td_status td_count_windows(td_shape *out, const td_op_call *call, const td_shape *taps,
                           td_error *error);

// For an upsampling's `mode`, which may imply a number of spatial axes.
td_status td_check_upsampling(td_upsampling mode, bool align_corners, const td_tensor *image,
                              td_error *error);

// No side of a tensor is longer, and a few of them add up without overflow.
#define TD_MAX_IMAGE_SIDE 0x1p48

#endif
