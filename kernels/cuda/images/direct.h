// Our own 16-bit convolutions, for layers that have too little arithmetic to pay for interleaving:
// those with few channels coming in, and those of size 1. They read a planar image where it lies.
#ifndef TD_CUDA_IMAGES_DIRECT_H
#define TD_CUDA_IMAGES_DIRECT_H

#include "kernels/cuda/images/convolution.h"

#ifdef __cplusplus
extern "C" {
#endif

// The image is planar. The response is that too, or dense and interleaved. The filter may be
// either, and the bias may have any dtype. Neither of these reads the views' data.
bool td_cuda_suits_thin(const td_cuda_convolution *convolution);
bool td_cuda_suits_pointwise(const td_cuda_convolution *convolution);

void td_cuda_convolve_thin(const td_cuda_lane *lane, const td_cuda_convolution *convolution);
void td_cuda_convolve_pointwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution);

#ifdef __cplusplus
}
#endif

#endif
