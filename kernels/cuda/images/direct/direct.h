// Our own convolutions, which read a planar image where it lies. One takes nearly any layer
// (gathered). The others are faster on theirs: depthwise, and in 16 bits those of few channels
// (thin), of size 1 (pointwise), and of 3 x 3 (strips).
#ifndef TD_CUDA_IMAGES_DIRECT_DIRECT_H
#define TD_CUDA_IMAGES_DIRECT_DIRECT_H

#include "kernels/cuda/images/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

// The views are planar, and the bias may have any dtype. A thin convolution may also have its
// filter or its response dense and interleaved. None of these reads the views' data.
bool td_cuda_suits_thin(const td_cuda_convolution *convolution);
bool td_cuda_suits_pointwise(const td_cuda_convolution *convolution);

// Only if they should be faster than cuDNN, and than a rival on the scale of td_gather_plan.
bool td_cuda_suits_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                          double rival_cycles);

void td_cuda_convolve_thin(const td_cuda_lane *lane, const td_cuda_convolution *convolution);
void td_cuda_convolve_pointwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution);
void td_cuda_convolve_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution);

// The rest take f32 too, and an epilogue in place of the convolution's bias and ReLU.
bool td_cuda_suits_depthwise(const td_cuda_convolution *convolution, const td_epilogue *epilogue);
void td_cuda_convolve_depthwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                const td_epilogue *epilogue);

typedef struct {
    int tile;
    int parts; // of each sum
    size_t workspace_bytes;
    double cycles; // an estimate, which is infinite for a convolution that it cannot take
} td_gather_plan;

// The result may have any role.
td_gather_plan td_cuda_plan_gather(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                   const td_epilogue *epilogue);
void td_cuda_convolve_gathered(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                               const td_epilogue *epilogue, const td_gather_plan *plan,
                               void *workspace);

#ifdef __cplusplus
}
#endif

#endif
