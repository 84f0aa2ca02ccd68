// How the blocks of a cluster hand each other their totals, which spares a second launch.
#ifndef TD_CUDA_OPS_FOLDS_INBOX_CUH
#define TD_CUDA_OPS_FOLDS_INBOX_CUH

#include "kernels/cuda/ops/row_exchange.cuh"

// It lives in shared memory, and serves once. Before sm_90 there are no clusters to use it.
template <typename Total, int Slots>
struct inbox {
    alignas(16) Total slots[Slots];
    barrier arrived;

    // Every thread of the cluster calls this first. Its block must synchronize before it waits.
    __device__ void open([[maybe_unused]] int expected_totals)
    {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0) {
            arrived.init(1);
            arrived.expect(expected_totals * int(sizeof(Total)));
            barrier::publish();
        }
        open_to_cluster();
        wait_for_cluster();
#endif
    }

    __device__ void send([[maybe_unused]] int block, [[maybe_unused]] int slot,
                         [[maybe_unused]] Total total)
    {
#if __CUDA_ARCH__ >= 900
        std::conditional_t<sizeof total == 8, float2, float4> bits;

        static_assert(sizeof bits == sizeof total);
        memcpy(&bits, &total, sizeof bits);
        arrived.send(block, &slots[slot], bits);
#endif
    }

    __device__ const Total *wait()
    {
        arrived.wait();
        return slots;
    }
};

inline int most_in_cluster(const td_cuda_lane *lane)
{
    return lane->dependent_launch ? MAX_CLUSTER : 1;
}

#endif
