// A batch norm, or its gradient, of so few elements that threads keep them in registers.
#ifndef TD_CUDA_CHANNEL_NORM_SMALL_CUH
#define TD_CUDA_CHANNEL_NORM_SMALL_CUH

#include "kernels/ops/shapes/channel_norm.h"

bool is_small_batch_norm(const td_channel_norm &norm);

void launch_small_batch_norm(const td_op_call *call, const td_channel_norm &norm);

#endif
