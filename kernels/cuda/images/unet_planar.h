// A U-Net whose weights a client gives, with no conversion of them or of its activations.
#ifndef TD_CUDA_IMAGES_UNET_PLANAR_H
#define TD_CUDA_IMAGES_UNET_PLANAR_H

#include "kernels/ops/unet_plan.h"

// `ran` is false if packing the weights pays, or if their dtypes call for it.
td_status td_cuda_try_planar_unet(td_op_call *call, bool *ran, td_error *error);

#endif
