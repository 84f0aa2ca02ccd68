// Images in any order of their elements, and the kernels that move, pool and resample them.
//
// Clients' images are planar: a channel's pixels are neighbours. Tensor cores want them
// interleaved, with a pixel's channels as neighbours. A failed launch is left for cudaGetLastError.
#ifndef TD_CUDA_IMAGES_VIEW_H
#define TD_CUDA_IMAGES_VIEW_H

#include "kernels/cuda/common/lane.h"
#include "kernels/ops/image.h"

#ifdef __cplusplus
extern "C" {
#endif

// A thread takes this many channels of a pixel. Interleaved images are padded to whole bundles.
#define TD_BUNDLE 8

// Floats. Pixels are numbered through all three axes, and strides count elements. A convolution's
// weight is a batch of images too, one for each channel that it makes.
typedef struct {
    td_dtype dtype; // TD_DTYPE_NONE if it is absent
    void *data;
    int64_t images;
    int64_t channels;
    int64_t sizes[TD_IMAGE_AXES];
    int64_t image_stride;
    int64_t channel_stride;
    int64_t pixel_stride;
} td_view;

TD_SHARED int64_t td_view_pixels(const td_view *view)
{
    return view->sizes[0] * view->sizes[1] * view->sizes[2];
}

static inline size_t td_view_bytes(const td_view *view)
{
    return view->images * view->image_stride * td_dtype_size(view->dtype);
}

td_view td_planar_view(const td_tensor *image);

// A vector as the channels of one pixel. An absent one has none.
td_view td_vector_view(const td_tensor *vector);

// Dense, with the sizes of `like` and no data yet.
td_view td_interleaved_view(const td_view *like, td_dtype dtype, int64_t images, int64_t channels);

// Some of its channels.
td_view td_view_channels(td_view view, int64_t first, int64_t count);

// What follows a convolution's sums.
typedef struct {
    td_view bias; // a vector, or absent
    bool activates;
    td_activation activation;
} td_epilogue;

// Fills `out` from `in`, with zeros where that has no such image, channel or pixel. The two may be
// the same.
typedef struct {
    td_view out;
    td_view in;
    td_epilogue epilogue;
} td_move;

// The moves run side by side, so none may read what another writes.
void td_cuda_move(const td_cuda_lane *lane, const td_move *moves, size_t count);

// The views of the next two are interleaved, in whole bundles. One has a pixel for each whole block
// of the other's, where a block is 2 wide along each of the last `axes`.

// Gives the greatest of each block, and a copy of `in` too.
void td_cuda_halve(const td_cuda_lane *lane, const td_view *out, const td_view *copy,
                   const td_view *in, int axes);

// A pixel of `in` holds those of its block, in order. A block that is not whole gets zeros.
void td_cuda_unfold(const td_cuda_lane *lane, const td_view *out, const td_view *in, int axes);

// Of planar tensors in 16 or 32 bits. `out` gets the channels of `x`, which has its sizes, and then
// those of `joined`, with zeros where that is smaller.
void td_cuda_join(const td_cuda_lane *lane, const td_tensor *out, const td_tensor *x,
                  const td_tensor *joined);

void td_cuda_pool_planes(const td_cuda_lane *lane, const td_pooling *pooling);
void td_cuda_resample_planes(const td_cuda_lane *lane, const td_resampling *resampling);

// The views stand in for the description's own tensors. Whatever `out` has beyond those gets zeros.
void td_cuda_resample(const td_cuda_lane *lane, const td_view *out, const td_view *x,
                      const td_resampling *resampling);

#ifdef __cplusplus
}
#endif

#endif
