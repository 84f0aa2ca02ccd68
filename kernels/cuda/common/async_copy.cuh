// Copies of 16 bytes to shared memory, which go on while the thread works.
#ifndef TD_CUDA_ASYNC_COPY_CUH
#define TD_CUDA_ASYNC_COPY_CUH

#include "kernels/cuda/common/moves.cuh"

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

// The same, with a policy for L2.
__device__ inline void start_copy(void *shared, const void *global, uint64_t policy)
{
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(
                     shared_address(shared)),
                 "l"(global), "l"(policy)
                 : "memory");
}

// The same, or else it writes zeros.
__device__ inline void copy_or_clear(void *shared, const void *global, bool copy)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                 "l"(global), "r"(copy ? 16 : 0)
                 : "memory");
}

// Makes a group of the copies that this thread has started since its last group.
__device__ inline void commit_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// For all of this thread's copies, but for those of its LATER last groups.
template <int LATER = 0>
__device__ inline void wait_for_copies()
{
    if constexpr (LATER == 0) {
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        asm volatile("cp.async.wait_group %0;" ::"n"(LATER) : "memory");
    }
}

#endif
