// The order in which our products of 16-bit rows add their terms. It depends on the model alone.
//
// Runs of chunks are dealt to the shares in turn. A share is summed on the tensor cores, and the
// shares are then added from first to last.
//
// One instruction of the tensor cores takes sixteen neighbouring columns, as Hopper's warpgroups
// must. On Hopper, the order of the columns within it changes no bit, nor does the choice between a
// warp and a warpgroup, or of the operand that is on the left.
#ifndef TD_CUDA_DEPTH_SPLIT_CUH
#define TD_CUDA_DEPTH_SPLIT_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/state.h"

// The chunks of a run, where a share has only one and holds it in registers.
constexpr int SHALLOW = 3;
constexpr int TRADED_SHALLOW = 4; // in its place where lanes trade: whole boxes of the copy engine
constexpr int DEEP = 6;
constexpr int DEEPEST = 8;
constexpr int HELD_SHARES = 16;

// Where the matrix is streamed.
constexpr int STREAMED_RUN = 2;
constexpr int STREAMED_SHARES = 8;

// Where the weights go straight to registers, a lane loads a packet at column 8 * part of a chunk,
// so an instruction's columns are not neighbours. Lanes must then trade, if warpgroups are to give
// the same bits.
inline bool trades_columns(td_cuda_call call)
{
    return call.state->deterministic && call.state->lane->wide_products;
}

struct depth_split {
    int chunks;
    int run;
    int shares;

    depth_split() = default;

    explicit depth_split(td_cuda_call call) : chunks(td_cuda_matrix(call).columns / CHUNK)
    {
        if (!call.state->holds_weights) {
            run = STREAMED_RUN;
            shares = TD_DIVIDE_UP(chunks / run, TD_DIVIDE_UP(chunks / run, STREAMED_SHARES));
            return;
        }
        if (call.op->kind == TD_STEP_HEAD) {
            run = chunks; // it has features enough to fill a device
        } else if (trades_columns(call) && chunks <= HELD_SHARES * SHALLOW) {
            run = TRADED_SHALLOW;
        } else {
            run = chunks <= HELD_SHARES * SHALLOW ? SHALLOW
                  : chunks <= HELD_SHARES * DEEP  ? DEEP
                                                  : DEEPEST;
        }
        shares = TD_DIVIDE_UP(chunks, run);
    }

    // Whether a share may have several runs. Each is then one of the copy engine's boxes.
    __host__ __device__ bool is_dealt() const
    {
        return run * shares < chunks;
    }
};

// Gives the lane four neighbours of each sixteen columns.
__device__ inline uint4 trade_columns(uint4 packet)
{
    const bool is_second = lane_place().part >= 2;
    const uint32_t low = __shfl_xor_sync(ALL_LANES, is_second ? packet.x : packet.z, 2);
    const uint32_t high = __shfl_xor_sync(ALL_LANES, is_second ? packet.y : packet.w, 2);

    return is_second ? uint4{low, high, packet.z, packet.w} : uint4{packet.x, packet.y, low, high};
}

#endif
