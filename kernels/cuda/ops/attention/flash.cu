// The attention op on tensor cores: flash attention over heads that lie in strided rows.
#include "kernels/cuda/common/decode_job.cuh"
#include "kernels/cuda/ops/attention/flash_splits.cuh"
#include "kernels/cuda/ops/attention/heads.cuh"
#include "kernels/step/sampling.h"

namespace
{

// Of keys and values, in L2.
constexpr int64_t CACHED_BYTES = 24 << 20;

// Keys that a block asks L2 for while the kernel before it runs.
constexpr int EARLY_KEYS = 256;

// Merging a cluster's splits takes about as long as this many spans.
constexpr int MERGE_SPANS = 3;

struct flash_job {
    CUtensorMap maps[2]; // of the keys and of the values
    td_attention call;
    head_finder finder;
    strip_order order;
    float scale;
    unsigned early_blocks; // that may start while the previous kernel runs
};

template <typename T>
__device__ void prefetch_rows(const T *rows, int64_t stride, int size, int count)
{
    for (int row = threadIdx.x; row < count; row += blockDim.x) {
#pragma unroll 1
        for (int column = 0; column < size; column += 64) {
            prefetch(rows + row * stride + column);
        }
    }
}

template <typename T, int SIZE, int GROUPS>
__global__ __launch_bounds__(
    GROUPS *FLASH_GROUP_THREADS,
    (flash_block<T, SIZE, GROUPS>::RESIDENT)) void flash(const __grid_constant__ flash_job job)
{
    extern __shared__ __align__(1024) char shared[];
    const td_attention &call = job.call;
    const query_strip strip = job.order.strip_of(call, blockIdx.x);
    const unsigned head = strip.head;
    const unsigned spans = TD_DIVIDE_UP(strip.keys, FLASH_SPAN);
    const int split_keys = TD_DIVIDE_UP(spans, gridDim.y) * FLASH_SPAN;
    const int origin = min(blockIdx.y * split_keys, strip.keys);
    const T *keys = job.finder.find<T>(call.k, head) + origin * call.k.row_stride;
    const T *values = job.finder.find<T>(call.v, head) + origin * call.v.row_stride;
    const flash_queries<T> queries = {
        .query = job.finder.find<T>(call.q, head) + strip.first * call.q.row_stride,
        .out = job.finder.find<T>(call.out, head) + strip.first * call.out.row_stride,
        .query_stride = call.q.row_stride,
        .out_stride = call.out.row_stride,
        .size = (int)call.size,
        .value_size = (int)call.value_size,
        .count = strip.count,
        .keys = min(strip.keys - origin, split_keys),
        .reach = strip.reach - origin,
        .window = 0,
        .scale = job.scale,
    };
    const int kv_head = head / job.finder.group % job.finder.kv_heads;
    const int sequence = call.k.steps[0] == 0 ? 0 : head / job.finder.group / job.finder.kv_heads;
    const auto locate = [&](int start, bool of_values) {
        const td_matrix &rows = of_values ? call.v : call.k;

        return flash_box<T>{(of_values ? values : keys) + start * rows.row_stride, rows.row_stride,
                            of_values ? queries.value_size : queries.size, &job.maps[of_values],
                            make_int3(origin + start, kv_head, sequence)};
    };

    hopper::prefetch_map(job.maps[0]);
    hopper::prefetch_map(job.maps[1]);
    if (blockIdx.x < job.early_blocks) {
        prefetch_rows(queries.query, queries.query_stride, queries.size, strip.count);
        prefetch_rows(keys, call.k.row_stride, queries.size, min(queries.keys, EARLY_KEYS));
        prefetch_rows(values, call.v.row_stride, queries.value_size, min(queries.keys, EARLY_KEYS));
    }
    flash_attend<flash_block<T, SIZE, GROUPS>>(queries, shared, take_turn, locate,
                                               flash_unadjusted(),
                                               [&](const flash_tile<T, SIZE> &tile) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
                                                   if (GROUPS == 1 && gridDim.y > 1) {
                                                       return merge_splits(tile, shared);
                                                   }
#endif
                                                   tile.store();
                                               });
}

// A map cannot repeat, so keys that all sequences share are those of the first.
CUtensorMap map_of(const td_cuda_lane *lane, const td_attention &call, const td_matrix &rows,
                   int64_t size)
{
    const bool repeats = rows.steps[0] == 0;

    return flash_map(lane, rows.data,
                     {repeats ? 1 : call.batch.dims[0], call.batch.dims[1], call.keys, size},
                     {rows.steps[repeats], rows.steps[1], rows.row_stride});
}

// Where strips are too few to occupy the device, the blocks of a cluster split their keys.
int splits_for(const td_cuda_lane *lane, const td_attention &call)
{
    const int64_t spans = TD_DIVIDE_UP(call.keys, FLASH_SPAN);
    const int64_t strips = strip_count(call, FLASH_GROUP_ROWS);

    // Causal strips are half as long on average, which leaves room to split the long ones.
    const bool halves = (call.causal && spans > 16 ? 1 : 2) * strips <= lane->multiprocessors;
    const int64_t room = TD_MAX(decode::clustered_blocks(lane) / strips, halves ? 2 : 1);
    const int64_t own = TD_DIVIDE_UP(spans, TD_MIN(room, FLASH_MOST_SPLITS));

    return lane->wide_products && own + MERGE_SPANS < spans ? int(TD_DIVIDE_UP(spans, own)) : 1;
}

template <int SIZE, int GROUPS>
bool launch_flash(const td_cuda_lane *lane, const td_attention &call, float scale)
{
    using block = flash_block<half, SIZE, GROUPS>;
    const int64_t strips = strip_count(call, block::ROWS);
    launch_shape shape = block::shape(lane, strips);

    if (strips > INT32_MAX || shape.shared_bytes > lane->shared_memory) {
        return false;
    }
    shape.blocks.y = shape.cluster.y = GROUPS == 1 ? splits_for(lane, call) : 1;

    const flash_job job = {
        {map_of(lane, call, call.k, call.size), map_of(lane, call, call.v, call.value_size)},
        call,
        head_finder(call),
        strip_order(call, block::ROWS, CACHED_BYTES),
        scale,
        2u * lane->multiprocessors};
    with_narrow_type(call.out.dtype, [&](auto type) {
        launch(lane, flash<decltype(type), SIZE, GROUPS>, shape, job);
    });
    return true;
}

// With heads of 128, a multiprocessor holds two blocks of one group, or one block of three. Blocks
// of equal length run in waves, so the larger ones may save the last wave.
bool goes_by_threes(const td_cuda_lane *lane, const td_attention &call)
{
    const auto waves = [&](int groups, int resident) {
        return TD_DIVIDE_UP(strip_count(call, groups * FLASH_GROUP_ROWS),
                            resident * lane->multiprocessors);
    };

    return lane->wide_products && !call.causal && 3 * waves(3, 1) < 2 * waves(1, 2);
}

} // namespace

td_status td_cuda_attend_narrow(bool *done, td_op_call *op, const td_attention *attention,
                                td_error *error)
{
    const td_attention &call = *attention;
    const td_dtype dtype = call.out.dtype;
    const float scale = (float)call.scale * TD_LOG2_E;
    const int64_t size = TD_MAX(call.size, call.value_size);

    // The result's type is the inputs' promoted, so if it has 16 bits they all have it. Strides are
    // multiples of the sizes, so rows are then aligned.
    *done = td_dtype_size(dtype) == 2 && call.size % 8 == 0 && call.value_size % 8 == 0 &&
            TD_MIN(call.size, call.keys) > 0 && size <= 256 && scale > 0;
    if (*done && td_cuda_has_few_queries(attention)) {
        return td_cuda_attend_few(op, attention, error);
    }

    if (*done) {
        const td_attention joined = td_with_groups_joined(call);

        *done =
            (size <= 64                         ? launch_flash<64, 1>
             : size > 128                       ? launch_flash<256, 2>
             : goes_by_threes(op->cuda, joined) ? launch_flash<128, 3>
                                                : launch_flash<128, 1>)(op->cuda, joined, scale);
    }
    return TD_OK;
}
