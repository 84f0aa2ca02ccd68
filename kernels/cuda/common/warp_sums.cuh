// Several sums over a warp at once, in about as many shuffles as there are sums.
#ifndef TD_CUDA_WARP_SUMS_CUH
#define TD_CUDA_WARP_SUMS_CUH

#include "kernels/cuda/common/warp.cuh"

// Sums each of COUNT values over the lanes whose numbers differ in the bits from LOW up to HIGH.
// Those lanes get the sums in order, and neighbours get the same one if there are fewer sums than
// lanes. The order of a sum's terms does not depend on COUNT.
template <int COUNT, int LOW = 1, int HIGH = WARP>
__device__ inline float warp_sums(float *values)
{
    constexpr int BIT = HIGH / 2;
    constexpr int HALF = COUNT / 2;
    static_assert(COUNT * LOW <= HIGH);

    if constexpr (BIT < LOW) {
        return values[0];
    } else if constexpr (COUNT == 1) {
        values[0] += __shfl_xor_sync(ALL_LANES, values[0], BIT);
        return warp_sums<1, LOW, BIT>(values);
    } else {
        const bool upper = threadIdx.x & BIT;

#pragma unroll
        for (int i = 0; i < HALF; i++) {
            const float low = values[i];
            const float high = values[HALF + i];

            values[i] = (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, BIT);
        }
        return warp_sums<HALF, LOW, BIT>(values);
    }
}

#endif
