// A convolution of planar tensors by way of interleaved copies, as cuDNN wants them.
#ifndef TD_CUDA_IMAGES_CONV_STAGED_H
#define TD_CUDA_IMAGES_CONV_STAGED_H

#include "kernels/cuda/images/convolution.h"

// A call, with its planar tensors in their roles.
typedef struct {
    td_op_call *call;
    td_cuda_convolution given;
    td_epilogue epilogue;
} td_conv_request;

// It takes any.
td_status td_cuda_convolve_staged(const td_conv_request *self, td_error *error);

// An estimate, on the scale of td_gather_plan's, for one that the tensor cores may take.
double td_cuda_staged_cycles(const td_conv_request *self);

#endif
