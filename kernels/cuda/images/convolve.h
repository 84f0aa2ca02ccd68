// Runs a convolution by cuDNN, or by the plain kernel where cuDNN has none.
#ifndef TD_CUDA_IMAGES_CONVOLVE_H
#define TD_CUDA_IMAGES_CONVOLVE_H

#include "kernels/cuda/images/convolution.h"

// By cuDNN, which has been started. If that has no kernel for it, `ran` is false and the result is
// not made.
//
// The first call for a shape waits for the lane, to time the candidates. In a capture it fails.
td_status td_cuda_try_convolution(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                  bool *ran, td_error *error);

// By cuDNN or else slowly, unless that would take too long. It takes no bias.
td_status td_cuda_convolve(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                           td_error *error);

#endif
