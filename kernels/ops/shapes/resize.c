// The shape rules of the ops that change an image's size: pooling and upsampling.
#include <math.h>

#include "kernels/ops/shapes/image.h"

td_status td_pooling_shape(td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];
    td_shape out = x->shape;

    TD_TRY(td_check_image(x, "x", error));
    TD_TRY(td_check_windows(call, &attributes->kernel_size, error));
    for (int axis = 0; axis < td_spatial_rank(x); axis++) {
        if (td_per_axis(&attributes->padding, axis) >
            td_per_axis(&attributes->kernel_size, axis) / 2) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "padding is %s, expected at most half of kernel_size, %s",
                           td_shape_text(&attributes->padding).text,
                           td_shape_text(&attributes->kernel_size).text);
        }
    }
    TD_TRY(td_count_windows(&out, call, &attributes->kernel_size, error));
    td_set_output(call, 0, x->dtype, &out);
    return TD_OK;
}

td_pooling td_pooling_of(const td_op_call *call)
{
    td_pooling pooling = {
        .out = call->outputs[0],
        .x = call->inputs[0],
        .kind = call->op == TD_OP_max_pool           ? TD_POOL_MAX
                : call->attributes.count_include_pad ? TD_POOL_MEAN_WITH_PADDING
                                                     : TD_POOL_MEAN,
    };

    td_windows_of(pooling.windows, call, &call->attributes.kernel_size);
    return pooling;
}

// `axis` counts the spatial ones.
static double factor_of(const td_reals *factors, int axis)
{
    return factors->values[factors->count == 1 ? 0 : axis];
}

static td_status scale_size(int64_t *size, double factor, td_error *error)
{
    const double scaled = floor((double)*size * factor);

    if (scaled < 1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "scale_factor is %g, which leaves nothing of an axis of size %lld", factor,
                       (long long)*size);
    }
    if (scaled > TD_MAX_IMAGE_SIDE) {
        return td_fail(error, TD_TOO_LARGE, "a scale_factor of %g makes the result too large",
                       factor);
    }
    *size = (int64_t)scaled;
    return TD_OK;
}

td_status td_upsample_shape(td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];
    const bool has_size = TD_HAS_ATTRIBUTE(attributes, size);
    td_shape out = x->shape;

    TD_TRY(td_check_image(x, "x", error));
    TD_TRY(td_check_upsampling(attributes->mode, attributes->align_corners, x, error));
    if (has_size == TD_HAS_ATTRIBUTE(attributes, scale_factor)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "give either size or scale_factor");
    }
    if (has_size) {
        TD_TRY(td_check_per_axis(&attributes->size, "size", 1, x, error));
    } else if (attributes->scale_factor.count != 1 &&
               attributes->scale_factor.count != td_spatial_rank(x)) {
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "scale_factor has %d values, expected one, or one for each spatial axis of %s",
            attributes->scale_factor.count, td_shape_text(&x->shape).text);
    }
    for (int axis = 2; axis < out.rank; axis++) {
        if (has_size) {
            out.dims[axis] = td_per_axis(&attributes->size, axis - 2);
        } else {
            TD_TRY(
                scale_size(&out.dims[axis], factor_of(&attributes->scale_factor, axis - 2), error));
        }
    }
    td_set_output(call, 0, x->dtype, &out);
    return TD_OK;
}

td_resampling td_resampling_of(const td_op_call *call)
{
    const int rank = td_spatial_rank(&call->inputs[0]);
    td_resampling resampling = {
        .out = call->outputs[0],
        .x = call->inputs[0],
        .linear = call->attributes.mode != TD_NEAREST,
        .align_corners = call->attributes.align_corners,
    };

    for (int axis = 0; axis < rank; axis++) {
        resampling.scale_factors[TD_IMAGE_AXES - rank + axis] =
            factor_of(&call->attributes.scale_factor, axis);
    }
    return resampling;
}
