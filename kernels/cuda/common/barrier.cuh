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

    // Arrives once the copies that this thread has started have ended.
    __device__ void arrive_after_copies()
    {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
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

    // Each stores in another block's shared memory, and counts the bytes on this barrier's twin.
    __device__ void send(int block, void *shared, float2 values)
    {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, "
                     "%3}, [%1];" ::"r"(address_in(block, shared)),
                     "r"(address_in(block, this)), "f"(values.x), "f"(values.y)
                     : "memory");
    }

    __device__ void send(int block, void *shared, float4 values)
    {
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, "
                     "%3, %4, %5}, [%1];" ::"r"(address_in(block, shared)),
                     "r"(address_in(block, this)), "f"(values.x), "f"(values.y), "f"(values.z),
                     "f"(values.w)
                     : "memory");
    }

    // Shows the barriers that this thread has made to the copy engine and to the cluster.
    __device__ static void publish()
    {
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
#endif
};

// A place in a ring of stages, each of which has its barriers.
struct cursor {
    int stage = 0;
    int lap = 0;

    __device__ void advance(int stages)
    {
        lap += ++stage == stages;
        stage = stage == stages ? 0 : stage;
    }
};

#if __CUDA_ARCH__ >= 900
// No block of a cluster may use another's barriers until that has opened them. These order no other
// memory, and so leave L1 as it is.
__device__ inline void open_to_cluster()
{
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void wait_for_cluster()
{
    asm volatile("barrier.cluster.wait;" ::: "memory");
}
#endif

#endif
