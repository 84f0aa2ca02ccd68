// A convolution of planar tensors, by whichever kernel suits it.
#ifndef TD_CUDA_IMAGES_CONV_OPS_H
#define TD_CUDA_IMAGES_CONV_OPS_H

#include "kernels/ops/image.h"

// On the call's lane and in its workspace. cuDNN has been started, and nothing is `joined`. In a
// call of conv_grad_weight, the result is the weight.
td_status td_cuda_convolve_planar(td_op_call *call, const td_convolution *asked, td_error *error);

#endif
