// The CPU's convolution, pooling and resampling, for the ops and the U-Net.
#ifndef TD_CPU_IMAGES_IMAGE_H
#define TD_CPU_IMAGES_IMAGE_H

#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/image.h"

// Bytes for the whole team. A member's part has a bound that no size changes.
size_t td_cpu_convolution_scratch(const td_cpu_lane *lane, const td_convolution *convolution);

void td_cpu_convolve(const td_cpu_lane *lane, const td_convolution *convolution, void *scratch);
void td_cpu_pool(const td_cpu_lane *lane, const td_pooling *pooling);
void td_cpu_resample(const td_cpu_lane *lane, const td_resampling *resampling);

// ---- What they share ----

// Calls `function` with a float dtype as its last argument, and as a constant.
#define TD_WITH_FLOAT(dtype, function, ...)                                                        \
    ((dtype) == TD_F32   ? function(__VA_ARGS__, TD_F32)                                           \
     : (dtype) == TD_F64 ? function(__VA_ARGS__, TD_F64)                                           \
     : (dtype) == TD_F16 ? function(__VA_ARGS__, TD_F16)                                           \
                         : function(__VA_ARGS__, TD_BF16))

TD_INLINE double td_load_real(const void *data, int64_t index, td_dtype dtype)
{
    return dtype == TD_F32   ? ((const float *)data)[index]
           : dtype == TD_F64 ? ((const double *)data)[index]
           : dtype == TD_F16 ? td_f16_to_float(((const uint16_t *)data)[index])
                             : td_bf16_to_float(((const uint16_t *)data)[index]);
}

// A line along the last axis of an image: its plane among all of the batch, and its place there.
typedef struct {
    int64_t plane;
    int64_t z;
    int64_t y;
} td_image_line;

static inline td_image_line td_image_line_at(const td_tensor *image, int64_t index)
{
    const int64_t depth = td_image_size(image, 0);
    const int64_t height = td_image_size(image, 1);

    return (td_image_line){index / height / depth, index / height % depth, index % height};
}

#endif
