// Copies of 16 bytes to shared memory, which go on while the thread works.
#ifndef TD_CUDA_OPS_ASYNC_COPY_CUH
#define TD_CUDA_OPS_ASYNC_COPY_CUH

#include "kernels/cuda/moves.cuh"

__device__ inline uint32_t shared_address(const void *pointer)
{
    return uint32_t(__cvta_generic_to_shared(pointer));
}

// 16 aligned bytes. If one of them is in a tensor, all are in mapped memory, so kernels copy whole
// packets at a tensor's ragged end too. `Reused` keeps them in L1.
template <bool Reused = false>
__device__ inline void start_copy(void *shared, const void *global)
{
    if constexpr (Reused) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                     "l"(global)
                     : "memory");
    } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                     "l"(global)
                     : "memory");
    }
}

// Those of this thread.
__device__ inline void wait_for_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

#endif
