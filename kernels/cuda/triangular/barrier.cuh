// A barrier in shared memory, at which some threads arrive while others wait.
#ifndef TD_CUDA_TRIANGULAR_BARRIER_CUH
#define TD_CUDA_TRIANGULAR_BARRIER_CUH

#include "kernels/cuda/ops/async_copy.cuh"

struct barrier {
    uint64_t state;

    __device__ void init(int arrivals)
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                     : "memory");
    }

    __device__ void arrive()
    {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // Waits for the end of a lap, counting from 0. It must be the current one or the one before.
    __device__ void wait(int lap = 0)
    {
        asm volatile("{ .reg .pred ended; again:"
#if __CUDA_ARCH__ >= 900
                     "mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
#else
                     "mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;"
#endif
                     "@!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(lap & 1)
                     : "memory");
    }
};

#endif
