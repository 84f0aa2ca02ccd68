// The attention op for very few queries, by the attention of decoding.
#include "kernels/cuda/common/decode_attention.cuh"
#include "kernels/cuda/ops/attention/heads.cuh"
#include "kernels/step/sampling.h"

namespace
{

constexpr int FEW_QUERIES = 2;

// A second kernel merges the splits that no cluster holds, in blocks of so many warps.
constexpr int MERGING_WARPS = 16;
constexpr int MOST_SPLITS = MERGING_WARPS * decode::SHARES;

// That kernel takes about as long as a block needs for so many more segments.
constexpr int CLUSTER_ROUNDS = 1;

struct few_job {
    td_attention call;
    head_finder finder;
    divisor queries;
    divisor group_blocks;
    float scale;
    float *parts;

    // A block takes one query of some of the heads that share their keys.
    template <typename T, int SIZE>
    __device__ decode::job<T> work_of(unsigned index, int splits, unsigned &head) const
    {
        const unsigned group = finder.group.value;
        const unsigned query = index % queries;
        const unsigned in_group = index / queries % group_blocks * decode::MAX_QUERIES;
        const int length = (int)td_keys_seen(&call, query);

        head = index / queries / group_blocks * group + in_group;
        return {
            .queries = (int)min(group - in_group, decode::MAX_QUERIES),
            .size = (int)call.size,
            .value_size = (int)call.value_size,
            .key_stride = call.k.row_stride,
            .value_stride = call.v.row_stride,
            .first = 0,
            .settled = 0,
            .stored = length,
            .length = length,
            .scale = scale,
            .query = finder.find<T>(call.q, head) + query * call.q.row_stride,
            .query_stride = call.q.steps[2],
            .out = finder.find<T>(call.out, head) + query * call.out.row_stride,
            .out_stride = call.out.steps[2],
            .out_size = (int)call.value_size,
            .splits = splits,
            .parts = parts + (size_t)index * splits * min(group, decode::MAX_QUERIES) *
                                 decode::result_stride(SIZE),
            .counter = nullptr,
        };
    }
};

template <typename T, int SIZE>
__global__ __launch_bounds__(decode::resident_warps(SIZE) * WARP,
                             1) void attend_few(const __grid_constant__ few_job job)
{
    unsigned head;
    const decode::job<T> work = job.work_of<T, SIZE>(blockIdx.x, gridDim.y, head);
    const T *keys = job.finder.find<T>(job.call.k, head);
    const T *values = job.finder.find<T>(job.call.v, head);

    if (blockIdx.y > 0 && blockIdx.y * decode::segment_of(SIZE) >= work.length) {
        return;
    }
    decode::attend<T, SIZE, false>(
        work,
        [&](int start) {
            return decode::unit_start<T>{keys + start * work.key_stride,
                                         values + start * work.value_stride};
        },
        [] { release_next_kernel(); });
}

// A block takes up to 32 items of one query, and each warp eight of its splits.
template <typename T, int SIZE>
__global__
__launch_bounds__(MERGING_WARPS *WARP) void merge_splits(const __grid_constant__ few_job job,
                                                         int launched)
{
    constexpr int STRIDE = decode::result_stride(SIZE);
    constexpr int SHARES = decode::SHARES;
    __shared__ float4 sums[MERGING_WARPS][WARP];
    __shared__ float2 ends[MERGING_WARPS];
    unsigned head;
    const decode::job<T> work = job.work_of<T, SIZE>(blockIdx.x, launched, head);
    const int splits = decode::splits_used(SIZE, launched, work.length);
    const int warp = warp_number();
    const int lane = threadIdx.x % WARP;
    const int item = (blockIdx.z * WARP + lane) % (SIZE / 4);
    const int column = item / 2 * 8 + item % 2;
    const float *part = work.parts + (blockIdx.y * launched + warp * SHARES) * STRIDE;
    decode::merged_four four;
    decode::merged_four whole;

    take_turn();
    if (blockIdx.y >= work.queries || splits <= 1) {
        return;
    }
    four.add(part + 4 * item, STRIDE, part + SIZE, STRIDE, splits - warp * SHARES,
             [](const auto *at) { return __ldcg(at); });
    sums[warp][lane] = four.sums;
    if (lane == 0) {
        ends[warp] = make_float2(four.best, four.total);
    }
    __syncthreads();
    if (threadIdx.x >= min(SIZE / 4, WARP)) {
        return;
    }
#pragma unroll 1
    for (int first = 0; first < blockDim.x / WARP; first += SHARES) {
        whole.add(&sums[first][lane].x, 4 * WARP, &ends[first].x, 2, blockDim.x / WARP - first,
                  [](const auto *at) { return *at; });
    }
    whole.finish(work.out + blockIdx.y * work.out_stride + column, work.out_size - 1 - column);
}

int64_t blocks_of(const td_attention &call)
{
    const int64_t *heads = call.batch.dims;

    return heads[0] * heads[1] * TD_DIVIDE_UP(heads[2], decode::MAX_QUERIES) * call.queries;
}

int splits_for(const td_cuda_lane *lane, int size, int64_t blocks, int keys)
{
    const int segments = TD_DIVIDE_UP(TD_MAX(keys, 1), decode::segment_of(size));
    const int filling = (int)TD_MAX(lane->multiprocessors / blocks, 1);
    const int most = TD_MIN(TD_MIN(filling, MOST_SPLITS), segments);
    const int rounds = TD_DIVIDE_UP(segments, most);
    const int clustered = (int)TD_MIN(decode::clustered_blocks(lane) / blocks, decode::MAX_CLUSTER);
    const int cluster_rounds = TD_DIVIDE_UP(segments, TD_MAX(clustered, 1));
    const bool clusters = cluster_rounds <= rounds + CLUSTER_ROUNDS;

    return TD_DIVIDE_UP(segments, clusters ? cluster_rounds : rounds);
}

template <typename T, int SIZE>
td_status launch_few(td_op_call *op, const td_attention &call, td_error *error)
{
    const td_cuda_lane *lane = op->cuda;
    const int64_t blocks = blocks_of(call);
    const int splits = splits_for(lane, SIZE, blocks, (int)call.keys);
    const int queries = (int)TD_MIN(call.batch.dims[2], decode::MAX_QUERIES);
    const launch_shape shape = decode::shape_for(lane, SIZE, queries, blocks, splits);
    const bool has_parts = splits > (int)shape.cluster.y;
    few_job job = {call,
                   head_finder(call),
                   divisor(call.queries),
                   divisor(TD_DIVIDE_UP(call.batch.dims[2], decode::MAX_QUERIES)),
                   (float)call.scale * TD_LOG2_E,
                   nullptr};

    if (has_parts) {
        TD_TRY(op->workspace(
            op, &job.parts, blocks * splits * queries * decode::result_stride(SIZE) * sizeof(float),
            error));
    }
    launch(lane, attend_few<T, SIZE>, shape, job);
    if (has_parts) {
        launch(lane, merge_splits<T, SIZE>,
               {dim3(blocks, queries, TD_DIVIDE_UP(SIZE / 4, WARP)),
                TD_DIVIDE_UP(splits, decode::SHARES) * WARP},
               job, splits);
    }
    return TD_OK;
}

} // namespace

// Each query reads the keys again, if only from L2, so this is for those that are very few.
bool td_cuda_has_few_queries(const td_attention *attention)
{
    return attention->queries <= FEW_QUERIES && attention->keys <= INT32_MAX / 2 &&
           td_batch_count(&attention->batch) * attention->queries <= INT32_MAX;
}

td_status td_cuda_attend_few(td_op_call *op, const td_attention *attention, td_error *error)
{
    const int64_t size = TD_MAX(attention->size, attention->value_size);
    td_status status = TD_OK;

    with_narrow_type(attention->out.dtype, [&](auto type) {
        using T = decltype(type);

        status = (size <= 64    ? launch_few<T, 64>
                  : size <= 128 ? launch_few<T, 128>
                                : launch_few<T, 256>)(op, *attention, error);
    });
    return status;
}
