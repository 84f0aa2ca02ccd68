// How the threads that hold a row merge their summaries of it: in a warp, a block or a cluster.
//
// A Summary has `none()`, and `across(lanes)`, which merges each aligned group of so many lanes and
// gives all of them the result. Empty summaries come last in a group.
#ifndef TD_CUDA_OPS_ROW_EXCHANGE_CUH
#define TD_CUDA_OPS_ROW_EXCHANGE_CUH

#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/common/launch.cuh"

constexpr int MAX_CLUSTER = 8; // the most that every device with clusters allows

template <typename Value, typename Combine>
__device__ inline Value across_lanes(Value value, int lanes, Combine combine)
{
#pragma unroll
    for (int bit = 1; bit < WARP; bit *= 2) {
        if (bit < lanes) {
            value = combine(value, __shfl_xor_sync(ALL_LANES, value, bit));
        }
    }
    return value;
}

template <typename Value>
__device__ inline Value sum_of_lanes(Value value, int lanes)
{
    return across_lanes(value, lanes, [](Value a, Value b) { return a + b; });
}

// It lives in shared memory, and serves once.
template <typename Summary, int Warps>
struct row_exchange {
    struct alignas(16) message {
        Summary summary;
    };

    message of_warps[Warps];
    message of_blocks[MAX_CLUSTER];
    barrier arrived;

    // These two take the warp's summary.
    __device__ Summary across_block(Summary summary)
    {
        publish(summary);
        return merge<Warps>(of_warps, blockDim.x / WARP);
    }

    // Blocks write to each other and count the bytes that arrive. A barrier that ordered memory
    // would also empty L1.
    __device__ Summary across_cluster([[maybe_unused]] Summary summary, int blocks)
    {
#if __CUDA_ARCH__ >= 900
        publish(summary);
        wait_for_cluster();
        if (threadIdx.x < WARP) {
            send({merge<Warps>(of_warps, blockDim.x / WARP)}, blocks);
        }
        arrived.wait();
#endif
        return merge<MAX_CLUSTER>(of_blocks, blocks);
    }

    // Every thread of a cluster calls this first.
    __device__ void open_to_cluster()
    {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0) {
            arrived.init(1);
            barrier::publish();
        }
        ::open_to_cluster();
#endif
    }

  private:
    __device__ void publish(Summary summary)
    {
        if (threadIdx.x % WARP == 0) {
            of_warps[threadIdx.x / WARP].summary = summary;
        }
        __syncthreads();
    }

    template <int Lanes>
    __device__ static Summary merge(const message *messages, int count)
    {
        const int lane = threadIdx.x % Lanes;

        return (lane < count ? messages[lane].summary : Summary::none()).across(Lanes);
    }

#if __CUDA_ARCH__ >= 900
    // Thread t writes to block t.
    __device__ void send(message sent, int blocks)
    {
        const int to = threadIdx.x;
        float4 pieces[sizeof sent / 16] = {};

        if (to == 0) {
            arrived.expect(blocks * int(sizeof sent));
        }
        if (to >= blocks) {
            return;
        }
        memcpy(pieces, &sent.summary, sizeof sent.summary);
        float4 *place = (float4 *)&of_blocks[__clusterRelativeBlockRank()];
        for (const float4 &piece : pieces) {
            arrived.send(to, place++, piece);
        }
    }
#endif
};

#endif
