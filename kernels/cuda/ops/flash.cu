// Flash attention over heads that lie in strided rows.
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/step/sampling.h"

namespace
{

// Heads run together as long as their keys and values stay in the L2 cache.
constexpr int64_t CACHED_BYTES = 24 << 20;

template <typename T>
__device__ T *head_of(const td_matrix &matrix, const td_shape &batch, unsigned head)
{
    const unsigned group = head / (unsigned)batch.dims[2];
    const unsigned sequence = group / (unsigned)batch.dims[1];

    return (T *)matrix.data + sequence * matrix.steps[0] +
           (group - sequence * batch.dims[1]) * matrix.steps[1] +
           (head - group * batch.dims[2]) * matrix.steps[2];
}

// Starts to copy a span of keys or values, of which `count` are seen.
template <int THREADS, int PANELS, typename T>
__device__ void fetch_rows(flash_panel<T> (&to)[PANELS], const T *rows, int64_t stride, int size,
                           int count)
{
    constexpr int TURN = THREADS / 8;
    const int row = threadIdx.x / 8;
    const int column = threadIdx.x % 8 * 8;

    rows += row * stride + column;
#pragma unroll
    for (int turn = 0; turn < FLASH_SPAN; turn += TURN, rows += TURN * stride) {
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            copy_or_clear(to[p].at(row, column) + turn * 64, rows + p * 64,
                          row + turn < count && p * 64 + column < size);
        }
    }
}

// Small heads leave registers for four groups on a multiprocessor, whose softmaxes and products
// then overlap.
template <typename T, int SIZE, int GROUPS>
__global__ __launch_bounds__(GROUPS *FLASH_GROUP_THREADS,
                             SIZE == 64 ? 4 : 1) void flash(const td_attention call, float scale,
                                                            unsigned heads, unsigned together)
{
    constexpr int ROWS = GROUPS * FLASH_GROUP_ROWS;
    constexpr int THREADS = GROUPS * FLASH_GROUP_THREADS;
    extern __shared__ __align__(1024) char shared[];

    // Later queries may have more keys, so they start first.
    const unsigned strips = TD_DIVIDE_UP((unsigned)call.queries, ROWS);
    const unsigned first_head = blockIdx.x / (together * strips) * together;
    const unsigned block = blockIdx.x - first_head * strips;
    const unsigned running = min(together, heads - first_head);
    const unsigned head = first_head + block % running;
    const int first = (strips - 1 - block / running) * ROWS;
    const int count = min((int)call.queries - first, ROWS);
    const T *keys = head_of<T>(call.k, call.batch, head);
    const T *values = head_of<T>(call.v, call.batch, head);
    const flash_queries<T> queries = {
        .query = head_of<T>(call.q, call.batch, head) + first * call.q.row_stride,
        .out = head_of<T>(call.out, call.batch, head) + first * call.out.row_stride,
        .query_stride = call.q.row_stride,
        .out_stride = call.out.row_stride,
        .size = (int)call.size,
        .value_size = (int)call.value_size,
        .count = count,
        .keys = (int)td_keys_seen(&call, first + count - 1),
        .reach = (int)(call.causal ? call.keys - call.queries + first : call.keys),
        .scale = scale,
    };

    take_turn();
    flash_attend(queries, (flash_stage<T, SIZE> *)shared, [&](auto &stage, int start) {
        fetch_rows<THREADS>(stage.keys, keys + start * call.k.row_stride, call.k.row_stride,
                            queries.size, queries.keys - start);
        fetch_rows<THREADS>(stage.values, values + start * call.v.row_stride, call.v.row_stride,
                            queries.value_size, queries.keys - start);
    });
}

template <int SIZE, int GROUPS>
bool launch_flash(const td_cuda_lane *lane, const td_attention &call, float scale)
{
    const int64_t heads = td_batch_count(&call.batch);
    const int64_t blocks = heads * TD_DIVIDE_UP(call.queries, GROUPS * FLASH_GROUP_ROWS);
    const int64_t head_bytes = TD_MAX(call.keys, 1) * (call.size + call.value_size) * sizeof(half);
    const int64_t together = TD_MIN(TD_DIVIDE_UP(CACHED_BYTES, head_bytes), heads);
    const launch_shape shape = {dim3(blocks), GROUPS * FLASH_GROUP_THREADS,
                                2 * sizeof(flash_stage<half, SIZE>)};

    if (blocks > INT32_MAX || shape.shared_bytes > lane->shared_memory) {
        return false;
    }
    with_narrow_type(call.out.dtype, [&](auto type) {
        launch(lane, flash<decltype(type), SIZE, GROUPS>, shape, call, scale, (unsigned)heads,
               (unsigned)together);
    });
    return true;
}

} // namespace

bool td_cuda_flash(const td_cuda_lane *lane, const td_attention *attention)
{
    const td_attention &call = *attention;
    const td_dtype dtype = call.out.dtype;
    const float scale = (float)call.scale * TD_LOG2_E;
    const int64_t size = TD_MAX(call.size, call.value_size);

    // The result's type is the inputs' promoted, so if it has 16 bits they all have it. Strides are
    // multiples of the sizes, so rows are then aligned.
    if (td_dtype_size(dtype) != 2 || call.size % 8 != 0 || call.value_size % 8 != 0 || size > 256 ||
        !(scale > 0)) {
        return false;
    }
    if (size <= 64) {
        return launch_flash<64, 1>(lane, call, scale);
    }

    // Larger stages leave room for few blocks, so two groups share each.
    return (size <= 128 ? launch_flash<128, 2> : launch_flash<256, 2>)(lane, call, scale);
}
