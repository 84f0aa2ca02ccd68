// The step that makes a radix sort stable: a warp numbers its values that have the same digit.
#ifndef TD_CUDA_ORDER_RANKING_CUH
#define TD_CUDA_ORDER_RANKING_CUH

#include "kernels/cuda/order/keys.cuh"
#include "kernels/cuda/order/team.cuh"

namespace order
{

// Faster than __match_any_sync, which takes a turn for each different value. In C++ the compiler
// would test each bit twice.
__device__ inline unsigned lanes_with_same(unsigned digit)
{
    unsigned same[DIGIT_BITS];

#pragma unroll
    for (int bit = 0; bit < DIGIT_BITS; bit++) {
        asm volatile("{\n .reg .pred is_set;\n"
                     " and.b32 %0, %1, %2;\n"
                     " setp.ne.u32 is_set, %0, 0;\n"
                     " vote.sync.ballot.b32 %0, is_set, 0xFFFFFFFF;\n"
                     " @!is_set not.b32 %0, %0;\n}"
                     : "=r"(same[bit])
                     : "r"(digit), "r"(1 << bit));
    }

    unsigned lanes = same[0] & same[1];

#pragma unroll
    for (int bit = 2; bit < DIGIT_BITS; bit += 2) {
        asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(lanes) : "r"(same[bit]), "r"(same[bit + 1]));
    }
    return lanes;
}

// A value's digit, and how many of its warp's values up to it have that digit.
struct ticket {
    uint32_t packed;

    // The lanes of a warp draw together, from the warp's own counts.
    __device__ void draw(uint16_t *counts, unsigned digit)
    {
        const int later_lanes = WARP - 1 - lane_number();
        const unsigned same = lanes_with_same(digit);
        const unsigned through = counts[digit] + __popc(same << later_lanes);

        __syncwarp();
        if (same <= ALL_LANES >> later_lanes) {
            counts[digit] = uint16_t(through);
        }
        __syncwarp();
        packed = through * BINS + digit;
    }

    // Once each count has been replaced by the slot of the first value that it counted.
    __device__ int slot(const uint16_t *starts) const
    {
        return starts[packed % BINS] + packed / BINS - 1;
    }
};

} // namespace order

#endif
