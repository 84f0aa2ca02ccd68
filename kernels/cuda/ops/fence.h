// The blocks of a kernel that starts early hold their multiprocessors while they wait. Behind a
// long kernel of few blocks, they would keep a model's steps off an almost idle device.
#ifndef TD_CUDA_OPS_FENCE_H
#define TD_CUDA_OPS_FENCE_H

#include "kernels/cuda/common/lane.h"

#ifdef __cplusplus
extern "C" {
#endif

// No later kernel of the lane starts before all earlier ones have ended.
void td_cuda_fence(const td_cuda_lane *lane);

#ifdef __cplusplus
}
#endif

#endif
