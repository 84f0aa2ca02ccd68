// The attention op on tensor cores: flash attention over heads that lie in strided rows.
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/ops/heads.cuh"
#include "kernels/step/sampling.h"

namespace
{

// Heads run together as long as their keys and values stay in the L2 cache.
constexpr int64_t CACHED_BYTES = 24 << 20;

// Keys that a block asks L2 for while the kernel before it runs.
constexpr int EARLY_KEYS = 256;

struct flash_job {
    CUtensorMap maps[2]; // of the keys and of the values
    td_attention call;
    head_finder finder;
    float scale;
    unsigned heads;
    unsigned strips;
    unsigned together;
    unsigned early_blocks; // that may start while the previous kernel runs
    divisor turn_blocks;   // of the heads that run together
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
    constexpr int ROWS = GROUPS * FLASH_GROUP_ROWS;
    extern __shared__ __align__(1024) char shared[];
    const td_attention &call = job.call;

    // Later queries may have more keys, so they start first.
    const unsigned first_head = blockIdx.x / job.turn_blocks * job.together;
    const unsigned block = blockIdx.x % job.turn_blocks;
    const unsigned running = min(job.together, job.heads - first_head);
    const unsigned head = first_head + block % running;
    const int first = (job.strips - 1 - block / running) * ROWS;
    const int count = min((int)call.queries - first, ROWS);
    const T *keys = job.finder.find<T>(call.k, head);
    const T *values = job.finder.find<T>(call.v, head);
    const flash_queries<T> queries = {
        .query = job.finder.find<T>(call.q, head) + first * call.q.row_stride,
        .out = job.finder.find<T>(call.out, head) + first * call.out.row_stride,
        .query_stride = call.q.row_stride,
        .out_stride = call.out.row_stride,
        .size = (int)call.size,
        .value_size = (int)call.value_size,
        .count = count,
        .keys = (int)td_keys_seen(&call, first + count - 1),
        .reach = (int)(call.causal ? call.keys - call.queries + first : call.keys),
        .window = 0,
        .scale = job.scale,
    };
    const int kv_head = head / job.finder.group % job.finder.kv_heads;
    const int sequence = call.k.steps[0] == 0 ? 0 : head / job.finder.group / job.finder.kv_heads;
    const auto locate = [&](int start, bool of_values) {
        const td_matrix &rows = of_values ? call.v : call.k;

        return flash_box<T>{(of_values ? values : keys) + start * rows.row_stride, rows.row_stride,
                            of_values ? queries.value_size : queries.size, &job.maps[of_values],
                            make_int3(start, kv_head, sequence)};
    };

    hopper::prefetch_map(job.maps[0]);
    hopper::prefetch_map(job.maps[1]);
    if (blockIdx.x < job.early_blocks) {
        prefetch_rows(queries.query, queries.query_stride, queries.size, count);
        prefetch_rows(keys, call.k.row_stride, queries.size, min(queries.keys, EARLY_KEYS));
        prefetch_rows(values, call.v.row_stride, queries.value_size, min(queries.keys, EARLY_KEYS));
    }
    flash_attend<flash_block<T, SIZE, GROUPS>>(queries, shared, take_turn, locate);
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

template <int SIZE, int GROUPS>
bool launch_flash(const td_cuda_lane *lane, const td_attention &call, float scale)
{
    const int64_t heads = td_batch_count(&call.batch);
    const int64_t strips = TD_DIVIDE_UP(call.queries, GROUPS * FLASH_GROUP_ROWS);
    const int64_t head_bytes = call.keys * (call.size + call.value_size) * sizeof(half);
    const int64_t together =
        TD_MIN(TD_DIVIDE_UP(CACHED_BYTES, head_bytes) * call.batch.dims[2], heads);
    const launch_shape shape = flash_block<half, SIZE, GROUPS>::shape(lane, heads * strips);

    if (heads * strips > INT32_MAX || shape.shared_bytes > lane->shared_memory) {
        return false;
    }

    const flash_job job = {
        {map_of(lane, call, call.k, call.size), map_of(lane, call, call.v, call.value_size)},
        call,
        head_finder(call),
        scale,
        (unsigned)heads,
        (unsigned)strips,
        (unsigned)together,
        2u * lane->multiprocessors,
        divisor(together * strips)};
    with_narrow_type(call.out.dtype, [&](auto type) {
        launch(lane, flash<decltype(type), SIZE, GROUPS>, shape, job);
    });
    return true;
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
        const int64_t tiles =
            td_batch_count(&call.batch) * TD_DIVIDE_UP(call.queries, FLASH_GROUP_ROWS);
        const bool pairs = tiles > op->cuda->multiprocessors && call.queries > FLASH_GROUP_ROWS;

        *done = (size <= 64    ? launch_flash<64, 1>
                 : size <= 128 ? (pairs ? launch_flash<128, 2> : launch_flash<128, 1>)
                               : launch_flash<256, 2>)(op->cuda, call, scale);
    }
    return TD_OK;
}
