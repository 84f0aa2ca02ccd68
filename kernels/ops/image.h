// Convolution, pooling and resampling, as the ops and the U-Net describe them to a back end.
//
// An image tensor is [batch, channels, ...], with 1 to 3 spatial axes. What is described here for
// each axis always has three entries, of which the leading ones stand for axes of size 1.
#ifndef TD_OPS_IMAGE_H
#define TD_OPS_IMAGE_H

#include <math.h>

#include "kernels/ops/op.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_IMAGE_AXES 3

// Along one axis, tap t of output o reads input o * stride - padding + t * dilation.
typedef struct {
    int64_t taps;
    int64_t stride;
    int64_t padding;
    int64_t dilation;
} td_window;

// out = activation(x convolved with weight, + bias), rounded once. Whatever lies beyond an input
// counts as 0. The sums are in out's td_compute_dtype.
typedef struct {
    td_tensor out;
    td_tensor x;
    td_tensor joined; // more channels, which follow x's, or absent. It may be smaller than x
    td_tensor weight; // [out's channels, the inputs' channels / groups, taps...]
    td_tensor bias;   // [out's channels], or absent
    td_window windows[TD_IMAGE_AXES];
    int64_t groups; // 1 if there is a `joined`

    // The windows then lie on `out`, and x spreads over them. The weight is
    // [x's channels, out's channels / groups, taps...].
    bool transposed;
    bool activates;
    td_activation activation;
    bool tf32;
} td_convolution;

typedef enum {
    TD_POOL_MAX,
    TD_POOL_MEAN,             // of the taps that are on the image
    TD_POOL_MEAN_WITH_PADDING // of those that are on the image or its padding
} td_pooling_kind;

typedef struct {
    td_tensor out;
    td_tensor x; // has out's dtype
    td_window windows[TD_IMAGE_AXES];
    td_pooling_kind kind;
} td_pooling;

typedef struct {
    td_tensor out;
    td_tensor x; // has out's dtype
    bool linear; // or else each output is its nearest input
    bool align_corners;
    double scale_factors[TD_IMAGE_AXES]; // outputs to an input; with 0, the ratio of the sizes
} td_resampling;

// These take a call that has passed its shape rule. For conv_grad_weight, the convolution is the
// one whose gradient is wanted: `out` is the input `grad`, and `weight` is the result.
td_convolution td_convolution_of(const td_op_call *call);
td_pooling td_pooling_of(const td_op_call *call);
td_resampling td_resampling_of(const td_op_call *call);

static inline int td_spatial_rank(const td_tensor *image)
{
    return image->shape.rank - 2;
}

// The size of one of the three axes, of an image or of a convolution's weight.
static inline int64_t td_image_size(const td_tensor *image, int axis)
{
    const int own = image->shape.rank - TD_IMAGE_AXES + axis;

    return own >= 2 ? image->shape.dims[own] : 1;
}

// The elements in one channel of one image.
static inline int64_t td_plane_size(const td_tensor *image)
{
    return td_count_between(&image->shape, 2, image->shape.rank);
}

// ---- What an output reads, along one axis ----

typedef struct {
    int64_t from;
    int64_t to;
} td_range;

// The i in [0, count) for which first + i * step is in [0, size). It divides only at an edge.
TD_SHARED td_range td_range_inside(int64_t first, int64_t step, int64_t count, int64_t size)
{
    const int64_t from = first < 0 ? TD_MIN(TD_DIVIDE_UP(-first, step), count) : 0;
    const int64_t to = first + (count - 1) * step < size ? count
                       : first < size                    ? TD_DIVIDE_UP(size - first, step)
                                                         : 0;

    return (td_range){from, TD_MAX(from, to)};
}

// The inputs under a pooling's window.
typedef struct {
    int64_t first;
    int64_t step;
    int64_t count;
    int64_t counted; // what a mean divides by
} td_cover;

TD_SHARED td_cover td_cover_of(const td_window *window, td_pooling_kind kind, int64_t size,
                               int64_t output)
{
    const int64_t start = output * window->stride - window->padding;
    const td_range taps = td_range_inside(start, window->dilation, window->taps, size);
    const int64_t count = taps.to - taps.from;
    const int64_t padded = TD_MIN(window->taps, size + window->padding - start);
    const td_cover cover = {start + taps.from * window->dilation, window->dilation, count,
                            kind == TD_POOL_MEAN_WITH_PADDING ? padded : count};

    return cover;
}

typedef struct {
    int64_t inputs;
    int64_t outputs;
    bool linear;
    bool align_corners;
    double scale_factor;
} td_resampled_axis;

static inline td_resampled_axis td_resampled_axis_of(const td_resampling *resampling, int axis)
{
    const td_resampled_axis along = {td_image_size(&resampling->x, axis),
                                     td_image_size(&resampling->out, axis), resampling->linear,
                                     resampling->align_corners, resampling->scale_factors[axis]};

    return along;
}

// An output lies `share` of the way from input `first` to the next.
typedef struct {
    int64_t first;
    double share;
} td_source_place;

// It multiplies before it divides, so a place that is a whole number comes out as one.
TD_SHARED td_source_place td_source_of(const td_resampled_axis *axis, int64_t output)
{
    const double inputs = (double)axis->inputs;
    const double outputs = (double)axis->outputs;
    const double times = axis->scale_factor > 0 ? 1 : inputs;
    const double over = axis->scale_factor > 0 ? axis->scale_factor : outputs;
    td_source_place source = {output, 0};
    double place = (double)output;

    if (axis->inputs == axis->outputs) {
        return source;
    }
    if (!axis->linear) {
        place = floor(place * times / over);
    } else if (axis->align_corners) {
        place = place * (inputs - 1) / fmax(outputs - 1, 1.0);
    } else {
        place = fmax((place + 0.5) * times / over - 0.5, 0.0);
    }
    place = fmin(place, inputs - 1);
    source.first = (int64_t)place;
    source.share = place - floor(place);
    return source;
}

#ifdef __cplusplus
}
#endif

#endif
