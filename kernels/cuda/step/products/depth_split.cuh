// The order in which our products of 16-bit rows add their terms. It depends on the model alone.
//
// Runs of chunks are dealt to the shares in turn. A share is summed on the tensor cores, and the
// shares are then added from first to last.
#ifndef TD_CUDA_DEPTH_SPLIT_CUH
#define TD_CUDA_DEPTH_SPLIT_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/state.h"

// The chunks of a run, where a share has only one and holds it in registers.
constexpr int SHALLOW = 3;
constexpr int DEEP = 6;
constexpr int DEEPEST = 8;
constexpr int HELD_SHARES = 16;

// Where the matrix is streamed.
constexpr int STREAMED_RUN = 2;
constexpr int STREAMED_SHARES = 8;

struct depth_split {
    int chunks;
    int run;
    int shares;

    explicit depth_split(td_cuda_call call) : chunks(td_cuda_matrix(call).columns / CHUNK)
    {
        if (!call.state->holds_weights) {
            run = STREAMED_RUN;
            shares = TD_DIVIDE_UP(chunks / run, TD_DIVIDE_UP(chunks / run, STREAMED_SHARES));
            return;
        }
        if (call.op->kind == TD_STEP_HEAD) {
            run = chunks; // it has features enough to fill a device
        } else {
            run = chunks <= HELD_SHARES * SHALLOW ? SHALLOW
                  : chunks <= HELD_SHARES * DEEP  ? DEEP
                                                  : DEEPEST;
        }
        shares = TD_DIVIDE_UP(chunks, run);
    }
};

#endif
