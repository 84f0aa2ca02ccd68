#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/fence.h"

static __global__ void fence()
{
}

void td_cuda_fence(const td_cuda_lane *lane)
{
    if (lane->dependent_launch) {
        launch(lane, fence, {1, 1, 0, 1, false});
    }
}
