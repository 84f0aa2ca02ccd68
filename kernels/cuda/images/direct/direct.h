// Our own 16-bit convolutions, which read a planar image where it lies: of few channels (thin), of
// size 1 (pointwise), and of 3 x 3 (strips).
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
bool td_cuda_suits_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution);

void td_cuda_convolve_thin(const td_cuda_lane *lane, const td_cuda_convolution *convolution);
void td_cuda_convolve_pointwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution);
void td_cuda_convolve_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution);

#ifdef __cplusplus
}
#endif

#endif
