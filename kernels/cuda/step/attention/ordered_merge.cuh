// Merges the shares of a row that decodes, in their order, and stores the result.
//
// A block that has all of them does that in its registers. Otherwise they are gathered: by the
// first block of a cluster, or in memory, by the block that ends last.
#ifndef TD_CUDA_ORDERED_MERGE_CUH
#define TD_CUDA_ORDERED_MERGE_CUH

#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/step/attention/ordered_span.cuh"

namespace ordered
{

template <typename T>
struct destination {
    T *out;
    int queries;
    int head_size;
    int shares;
    int blocks; // that have any
    bool is_cluster;
    float *gathered; // [shares, queries, result_stride]; shared memory in a cluster
    unsigned *counter;
};

template <typename T, int SIZE, int WARPS>
class share_merger
{
    using share = warp_share<T, SIZE, WARPS>;
    static constexpr int STRIDE = decode::result_stride(SIZE);
    static constexpr int FRAGMENTS = share::COLUMNS / 8;

    const destination<T> to;
    const int first_column; // of the lane
    merged_shares merged;
    float2 sums[FRAGMENTS] = {};

    __device__ static barrier &arrived()
    {
        __shared__ barrier one;

        return one;
    }

    __device__ bool uses_cluster() const
    {
        return to.is_cluster && to.blocks > 1;
    }

    __device__ void store(int query, int column, float2 pair, float factor) const
    {
        T *out = to.out + query * to.head_size + column;

        if (column < to.head_size) {
            out[0] = T(pair.x * factor);
        }
        if (column + 1 < to.head_size) {
            out[1] = T(pair.y * factor);
        }
    }

    __device__ void send(float *place, float2 pair) const
    {
#if __CUDA_ARCH__ >= 900
        if (to.is_cluster) {
            arrived().send(0, place, pair);
            return;
        }
#endif
        __stcg((float2 *)place, pair);
    }

    // A thread takes two columns of a query at a time.
    template <int AT_ONCE, typename Load>
    __device__ void merge_gathered(Load load) const
    {
#pragma unroll 1
        for (unsigned item = 2 * threadIdx.x; item < to.queries * SIZE; item += 2 * WARPS * WARP) {
            const float *result = to.gathered + item / SIZE * STRIDE;
            merged_shares row;
            float2 pair = {};

#pragma unroll 1
            for (int first = 0; first < to.shares; first += AT_ONCE) {
                float2 given[AT_ONCE];
                float2 ends[AT_ONCE];

#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    const float *of_share = result + (first + i) * to.queries * STRIDE;
                    const bool exists = first + i < to.shares;

                    given[i] = exists ? load((const float2 *)(of_share + item % SIZE)) : float2{};
                    ends[i] =
                        exists ? load((const float2 *)(of_share + SIZE)) : float2{-FLT_MAX, 0};
                }
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    const share_weights weights = row.take({ends[i].x, ends[i].y});

                    pair = {weights.merge(pair.x, given[i].x), weights.merge(pair.y, given[i].y)};
                }
            }
            store(item / SIZE, item % SIZE, pair, row.factor());
        }
    }

    // The counter wraps to zero at the last arrival.
    __device__ bool ends_last() const
    {
        unsigned earlier = 0;

        __syncthreads();
        if (threadIdx.x == 0) {
            asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier)
                         : "l"(to.counter), "r"(to.blocks - 1)
                         : "memory");
        }
        return __syncthreads_or(earlier == to.blocks - 1);
    }

  public:
    // The whole block makes it, and then calls `meet_cluster`, both before the wait.
    __device__ share_merger(const destination<T> &given, int warp)
        : to(given), first_column(warp * share::COLUMNS + 2 * lane_place().part)
    {
#if __CUDA_ARCH__ >= 900
        if (uses_cluster()) {
            if (threadIdx.x == 0) {
                arrived().init(1);
                arrived().expect(to.shares * to.queries * (SIZE + 2) * sizeof(float));
                barrier::publish();
            }
            open_to_cluster();
        }
#endif
    }

    __device__ void meet_cluster() const
    {
#if __CUDA_ARCH__ >= 900
        if (uses_cluster()) {
            wait_for_cluster();
        }
#endif
    }

    __device__ void take(const share &ended, int rank)
    {
        const share_ends ends = ends_of(ended.softmax, 0);
        const int query = lane_place().line;

        if (to.blocks == 1) {
            const share_weights weights = merged.take(ends);

#pragma unroll
            for (int n = 0; n < FRAGMENTS; n++) {
                sums[n] = {weights.merge(sums[n].x, ended.mixed[n][0]),
                           weights.merge(sums[n].y, ended.mixed[n][1])};
            }
        } else if (query < to.queries) {
            float *result = to.gathered + (rank * to.queries + query) * STRIDE;

#pragma unroll
            for (int n = 0; n < FRAGMENTS; n++) {
                send(result + first_column + 8 * n, {ended.mixed[n][0], ended.mixed[n][1]});
            }
            if (first_column == 0) {
                send(result + SIZE, {ends.base, ends.total});
            }
        }
    }

    __device__ void finish() const
    {
        if (to.blocks == 1) {
#pragma unroll
            for (int n = 0; n < FRAGMENTS && lane_place().line < to.queries; n++) {
                store(lane_place().line, first_column + 8 * n, sums[n], merged.factor());
            }
        } else if (!to.is_cluster) {
            if (ends_last()) {
                merge_gathered<(SIZE == 64 && WARPS > 1 ? 8 : 16)>(
                    [](const float2 *at) { return __ldcg(at); });
            }
        } else if (blockIdx.y == 0) {
            arrived().wait();
            merge_gathered<4>(
                [](const float2 *at) { return load_shared<float2>(shared_address(at)); });
        }
    }
};

} // namespace ordered

#endif
