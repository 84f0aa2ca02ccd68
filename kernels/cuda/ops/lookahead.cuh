// Keeps memory busy for a kernel whose blocks read a tensor in order, by asking L2 for it in
// advance.
//
// Every write goes through L2, so a block need not wait for its turn to ask.
#ifndef TD_CUDA_OPS_LOOKAHEAD_CUH
#define TD_CUDA_OPS_LOOKAHEAD_CUH

#include "kernels/cuda/common/moves.cuh"

// Whether threads gain by asking L2 for their own inputs before their turn. With more, the kernel
// before them is still busy with memory.
inline bool pays_to_ask_early(size_t input_bytes)
{
    return input_bytes <= 8 << 20;
}

// All its sizes are in packets of 16 bytes.
class lookahead
{
    static constexpr int DISTANCE = (4 << 20) / 16;

    int64_t total = 0;
    int span = 1; // about what a block reads

    __device__ void ask(const void *tensor, int64_t first) const
    {
        if (first < total) {
            prefetch_run(static_cast<const uint4 *>(tensor) + first,
                         int(min(total - first, int64_t(span))) * 16);
        }
    }

  public:
    static constexpr int EARLY = (8 << 20) / 16; // the most that ask_early covers

    lookahead() = default;

    lookahead(int64_t packets, int64_t blocks)
        : total(packets), span(int(TD_MIN(TD_MAX(TD_DIVIDE_UP(packets, blocks), 1), DISTANCE)))
    {
    }

    // The first blocks ask for their own part, while the kernel before them ends.
    __device__ void ask_early(const void *tensor) const
    {
        if (threadIdx.x == 0 && int64_t(blockIdx.x) * span < EARLY) {
            ask(tensor, int64_t(blockIdx.x) * span);
        }
    }

    // For the part of a block that is soon to start.
    __device__ void ask_for_later(const void *tensor) const
    {
        if (threadIdx.x == 0 && total > EARLY) {
            ask(tensor, int64_t(blockIdx.x) * span + DISTANCE);
        }
    }
};

#endif
