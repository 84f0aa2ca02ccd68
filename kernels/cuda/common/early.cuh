// Once the previous kernel has ended, a step of few rows waits for each instruction of the next
// one: with so few warps, 500 of them take a microsecond. These keep the compiler from putting off
// the arithmetic behind a value until then. A whole warp calls them, before the wait.
#ifndef TD_CUDA_EARLY_CUH
#define TD_CUDA_EARLY_CUH

#include <type_traits>

#include "kernels/cuda/common/moves.cuh"

// For a pointer that was kept in memory: the compiler no longer knows which space it points into.
template <typename T>
__device__ inline T *in_global(T *pointer)
{
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

template <typename Value>
__device__ inline Value worked_out(Value value)
{
    if constexpr (std::is_pointer_v<Value>) {
        return (Value)__cvta_global_to_generic(worked_out(__cvta_generic_to_global(value)));
    } else {
        return __shfl_sync(ALL_LANES, value, threadIdx.x % WARP);
    }
}

template <typename T>
__device__ inline T *worked_out_shared(T *pointer)
{
    return (T *)__cvta_shared_to_generic(worked_out(shared_address(pointer)));
}

// The assembler would move the wait up past such arithmetic, but not out of a loop. This one never
// repeats.
__device__ inline void wait_after_working_out()
{
#pragma unroll 1
    do {
        wait_for_previous_kernel();
    } while (gridDim.z > 64);
}

#endif
