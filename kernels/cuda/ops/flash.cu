// Attention on tensor cores, over heads that lie in strided rows: flash attention, or for a few
// queries the attention of decoding.
#include "kernels/cuda/common/decode_attention.cuh"
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/step/sampling.h"

namespace
{

// Heads run together as long as their keys and values stay in the L2 cache.
constexpr int64_t CACHED_BYTES = 24 << 20;

constexpr int FEW_QUERIES = 2;

template <typename T>
__device__ T *head_of(const td_matrix &matrix, const td_shape &batch, unsigned head)
{
    const unsigned group = head / (unsigned)batch.dims[2];
    const unsigned sequence = group / (unsigned)batch.dims[1];

    return (T *)matrix.data + sequence * matrix.steps[0] +
           (group - sequence * batch.dims[1]) * matrix.steps[1] +
           (head - group * batch.dims[2]) * matrix.steps[2];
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
        .window = 0,
        .scale = scale,
    };

    take_turn();
    flash_attend(queries, (flash_stage<T, SIZE> *)shared, [&](auto &stage, int start) {
        fetch_rows<THREADS, FLASH_SPAN>(stage.keys, 0, keys + start * call.k.row_stride,
                                        call.k.row_stride, queries.size, queries.keys - start);
        fetch_rows<THREADS, FLASH_SPAN>(stage.values, 0, values + start * call.v.row_stride,
                                        call.v.row_stride, queries.value_size,
                                        queries.keys - start);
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

// A block takes one query of some of the heads that share their keys.
template <typename T, int SIZE>
__global__ __launch_bounds__(decode::resident_warps(SIZE) * WARP,
                             1) void attend_few(const __grid_constant__ td_attention call,
                                                float scale, float *parts, unsigned *counters)
{
    const unsigned group = call.batch.dims[2];
    const unsigned group_blocks = TD_DIVIDE_UP(group, decode::MAX_QUERIES);
    const unsigned query = blockIdx.x % (unsigned)call.queries;
    const unsigned block = blockIdx.x / (unsigned)call.queries;
    const unsigned in_group = block % group_blocks * decode::MAX_QUERIES;
    const unsigned head = block / group_blocks * group + in_group;
    const int length = (int)td_keys_seen(&call, query);
    const T *keys = head_of<T>(call.k, call.batch, head);
    const T *values = head_of<T>(call.v, call.batch, head);
    const decode::job<T> work = {
        .queries = (int)min(group - in_group, decode::MAX_QUERIES),
        .size = (int)call.size,
        .value_size = (int)call.value_size,
        .key_stride = call.k.row_stride,
        .value_stride = call.v.row_stride,
        .first = 0,
        .settled = length,
        .stored = length,
        .length = length,
        .scale = scale,
        .query = head_of<T>(call.q, call.batch, head) + query * call.q.row_stride,
        .query_stride = call.q.steps[2],
        .out = head_of<T>(call.out, call.batch, head) + query * call.out.row_stride,
        .out_stride = call.out.steps[2],
        .out_size = (int)call.value_size,
        .splits = (int)gridDim.y,
        .parts = parts + (size_t)blockIdx.x * gridDim.y * min(group, decode::MAX_QUERIES) *
                             decode::result_stride(SIZE),
        .counter = counters + blockIdx.x,
    };

    take_turn();
    if (blockIdx.y > 0 && blockIdx.y * decode::segment_of(SIZE) >= length) {
        return;
    }
    decode::attend<T, SIZE, false>(
        work,
        [&](int start) {
            return decode::unit_start<T>{keys + start * work.key_stride,
                                         values + start * work.value_stride};
        },
        [] {});
}

int64_t few_blocks(const td_attention &call)
{
    const int64_t *heads = call.batch.dims;

    return heads[0] * heads[1] * TD_DIVIDE_UP(heads[2], decode::MAX_QUERIES) * call.queries;
}

template <int SIZE>
td_status launch_few(td_op_call *op, const td_attention &call, float scale, td_error *error)
{
    const td_cuda_lane *lane = op->cuda;
    const int64_t blocks = few_blocks(call);
    const int splits = decode::splits_used(
        SIZE, decode::splits_to_fill(lane, TD_DIVIDE_UP(blocks, 2)), TD_MAX((int)call.keys, 1));
    const int queries = (int)TD_MIN(call.batch.dims[2], decode::MAX_QUERIES);
    const launch_shape shape = decode::shape_for(lane, SIZE, queries, blocks, splits);
    float *parts = nullptr;
    unsigned *counters = nullptr;

    if (splits > (int)shape.cluster.y) {
        TD_TRY(op->workspace(
            op, &parts, blocks * splits * queries * decode::result_stride(SIZE) * sizeof(float),
            error));
        TD_TRY(op->workspace(op, &counters, blocks * sizeof(unsigned), error));
        TD_CUDA_TRY(cudaMemsetAsync(counters, 0, blocks * sizeof(unsigned), lane->stream));
    }
    with_narrow_type(call.out.dtype, [&](auto type) {
        launch(lane, attend_few<decltype(type), SIZE>, shape, call, scale, parts, counters);
    });
    return TD_OK;
}

// Each query reads the keys again, if only from L2, so this is for those that are very few.
bool has_few_queries(const td_attention &call)
{
    return call.queries <= FEW_QUERIES && call.keys <= INT32_MAX / 2 &&
           few_blocks(call) <= INT32_MAX;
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
            size <= 256 && scale > 0;
    if (*done && has_few_queries(call)) {
        return (size <= 64    ? launch_few<64>
                : size <= 128 ? launch_few<128>
                              : launch_few<256>)(op, call, scale, error);
    }

    // Larger stages leave room for few blocks, so two groups share each.
    *done = *done && (size <= 64    ? launch_flash<64, 1>
                      : size <= 128 ? launch_flash<128, 2>
                                    : launch_flash<256, 2>)(op->cuda, call, scale);
    return TD_OK;
}
