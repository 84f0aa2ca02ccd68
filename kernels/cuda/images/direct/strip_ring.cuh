// What the warps that produce strips share with those that multiply them: the order of the tiles,
// and a ring of stages.
#ifndef TD_CUDA_IMAGES_DIRECT_STRIP_RING_CUH
#define TD_CUDA_IMAGES_DIRECT_STRIP_RING_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/images/direct/strip_plan.cuh"

namespace strips
{

struct ring {
    barrier filled[MAX_STAGES];
    barrier drained[MAX_STAGES];
};

struct cursor {
    int stage = 0;
    int lap = 0;

    // By at most a lap.
    __device__ void advance(int steps, int stages)
    {
        stage += steps;
        if (stage >= stages) {
            stage -= stages;
            lap++;
        }
    }
};

// Calls `visit(channel, column)` with the first of each. Tiles over the same columns are taken
// together, so the image is read from memory once.
template <typename Visit>
__device__ inline void for_own_tiles(const plan &job, Visit visit)
{
    for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
        visit(tile % job.channel_tiles * job.channels(), tile / job.channel_tiles * job.width());
    }
}

} // namespace strips

#endif
