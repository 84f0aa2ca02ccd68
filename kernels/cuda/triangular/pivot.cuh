// Pivots, and their failure.
#ifndef TD_CUDA_TRIANGULAR_PIVOT_CUH
#define TD_CUDA_TRIANGULAR_PIVOT_CUH

#include <cfloat>

#include "kernels/cuda/common/launch.cuh"

// It is finite just where LAPACK accepts the pivot, which it does an infinite one. In a matrix that
// was SCALED no pivot is subnormal.
template <bool SCALED = false>
__device__ inline float inverse_root(float pivot)
{
    float guess;

    asm("min.NaN.f32 %0, %0, %1;" : "+f"(pivot) : "f"(FLT_MAX));
    if constexpr (SCALED) {
        asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(pivot));
    } else {
        guess = rsqrtf(pivot);
    }
    return fmaf(0.5f * guess, fmaf(-pivot * guess, guess, 1), guess);
}

template <bool SCALED = false>
__device__ inline double inverse_root(double pivot)
{
    return rsqrt(pivot > DBL_MAX ? DBL_MAX : pivot);
}

// The number, from 1, of the first lane in this one's group that has `failed`, or 0.
template <int LANES = WARP>
__device__ inline int first_failure(bool failed)
{
    const unsigned group = __ballot_sync(ALL_LANES, failed) >> threadIdx.x % WARP / LANES * LANES;

    return __ffs(group & ALL_LANES >> (WARP - LANES));
}

#endif
