// The order in which our products of 16-bit rows add their terms. It depends on the matrix alone.
//
// Runs of chunks are dealt to the shares in turn. A share is summed on the tensor cores, and the
// shares are then added from first to last.
#ifndef TD_CUDA_DEPTH_SPLIT_CUH
#define TD_CUDA_DEPTH_SPLIT_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"

// The chunks of a run. A matrix is streamed if it is too large for a device's registers, or too
// deep for one run in each share.
constexpr int SHALLOW = 3;
constexpr int DEEP = 6;
constexpr int DEEPEST = 8;
constexpr int STREAMED = 7;
constexpr size_t MAX_HELD_WEIGHTS = 4 << 20;

__host__ __device__ constexpr int max_shares(int run)
{
    return run == STREAMED ? 8 : 16;
}

struct depth_split {
    int chunks;
    int run;
    int shares;

    explicit depth_split(td_cuda_call call)
    {
        const td_weight matrix = call.state->weights[call.op->matrix];

        chunks = matrix.columns / CHUNK;
        if (call.op->kind == TD_STEP_HEAD) {
            run = chunks; // it has features enough to fill a device
        } else if ((size_t)matrix.rows * matrix.columns > MAX_HELD_WEIGHTS || !fits(DEEPEST)) {
            run = STREAMED;
        } else {
            run = fits(SHALLOW) ? SHALLOW : fits(DEEP) ? DEEP : DEEPEST;
        }
        shares = TD_MIN(TD_DIVIDE_UP(chunks, run), max_shares(run));
    }

    bool fits(int length) const
    {
        return chunks <= max_shares(length) * length;
    }
};

#endif
