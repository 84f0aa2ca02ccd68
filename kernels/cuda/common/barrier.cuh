// A barrier in shared memory, at which some threads arrive while others wait.
#ifndef TD_CUDA_BARRIER_CUH
#define TD_CUDA_BARRIER_CUH

#include "kernels/cuda/common/moves.cuh"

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
    // Lap -1 has always ended.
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

#if __CUDA_ARCH__ >= 900
    // Arrives, and has the lap wait for this many bytes too.
    __device__ void expect(int bytes)
    {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // At this barrier's twin in another block of the cluster.
    __device__ void arrive_in(int block)
    {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, this))
                     : "memory");
    }

    // Shows the barriers that this thread has made to the copy engine and to the cluster.
    __device__ static void publish()
    {
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
#endif
};

#endif
