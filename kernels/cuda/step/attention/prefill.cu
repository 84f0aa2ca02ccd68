// A step's attention for prefill: flash attention over a sequence's pages, a block for each head of
// each tile; and before it, the kernel that norms and rotates the heads.
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/step/attention/heads.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

constexpr int THREADS = FLASH_GROUP_THREADS;
constexpr int FINISHING_WARPS = 4;

static_assert(TD_TILE_ROWS == FLASH_GROUP_ROWS, "a tile is one group's rows");
static_assert(FLASH_SPAN % TD_PAGE_POSITIONS == 0, "a span is whole pages");

// A block takes a row, and a warp some of its heads at a time.
template <typename T, int SIZE>
__global__ __launch_bounds__(FINISHING_WARPS *WARP) void finish_heads(
    const __grid_constant__ td_cuda_memory memory, T *cache,
    const __grid_constant__ head_rules rules, bool of_decode_rows)
{
    constexpr int AT_ONCE = 4;
    const td_model_shape &shape = memory.shape;
    const int stride = td_head_stride(&shape);
    const int heads = shape.heads + 2 * shape.kv_heads;

    release_next_kernel();
    const int4 entry = __ldcg((const int4 *)&memory.entries[blockIdx.x]);
    const head_finisher<SIZE> finisher(rules, entry.y);
    wait_for_previous_kernel();
    if (entry.x < 0 || (entry.w && !of_decode_rows)) {
        return;
    }

    const T *raw = (const T *)rules.raw + (size_t)blockIdx.x * rules.raw_width;
    T *query = (T *)memory.query + (size_t)blockIdx.x * td_query_width(&shape);
    T *cell = cache + td_key_offset(&shape, entry.z, 0);
#pragma unroll 1
    for (int first = warp_number() * AT_ONCE; first < heads; first += FINISHING_WARPS * AT_ONCE) {
        typename head_finisher<SIZE>::values loaded[AT_ONCE];

#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            loaded[i] = finisher.load(raw + min(first + i, heads - 1) * shape.head_size);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < heads; i++) {
            const int head = first + i;
            T *out = head < shape.heads ? query + head * stride
                                        : cell + td_cached_offset(&shape, head - shape.heads);

            finisher.finish(loaded[i], finisher.factors_of(head), [&](int column, float value) {
                if (column < stride) {
                    out[column] = T(value);
                }
            });
        }
    }
}

template <typename T, int SIZE>
__global__ __launch_bounds__(THREADS, SIZE == 64    ? 4
                                      : SIZE == 128 ? 3
                                                    : 1) void attend_prefill(td_cuda_memory memory,
                                                                             const T *cache,
                                                                             float scale,
                                                                             int window)
{
    extern __shared__ __align__(1024) char shared[];
    const td_model_shape &shape = memory.shape;

    // Later tiles of a sequence have more keys, so they start first.
    const int block = gridDim.x - 1 - blockIdx.x;
    const int head = block % shape.heads;

    release_next_kernel();
    wait_for_previous_kernel();
    const td_tile tile = memory.entries[block / shape.heads].tile;
    if (tile.count == 0) {
        return;
    }

    const td_row first = memory.entries[tile.row].row;
    const int32_t *pages = td_slot_at(memory.slots, &shape, first.slot).pages;
    const int length = first.position + tile.count;
    const int stride = td_head_stride(&shape);
    const flash_queries<T> queries = {
        .query =
            (const T *)memory.query + (size_t)tile.row * td_query_width(&shape) + head * stride,
        .out = (T *)memory.attended + (size_t)tile.row * td_attended_width(&shape) +
               head * shape.head_size,
        .query_stride = td_query_width(&shape),
        .out_stride = td_attended_width(&shape),
        .size = stride,
        .value_size = shape.head_size,
        .count = tile.count,
        .keys = length,
        .reach = first.position,
        .window = window,
        .scale = scale,
    };
    const size_t page_elements = td_page_elements(&shape);

    cache += td_key_offset(&shape, 0, head / (shape.heads / shape.kv_heads));
    flash_attend(queries, (flash_stage<T, SIZE> *)shared, [&](flash_stage<T, SIZE> &to, int start) {
#pragma unroll
        for (int row = 0; row < FLASH_SPAN; row += TD_PAGE_POSITIONS) {
            const T *keys =
                cache +
                pages[unsigned(min(start + row, length - 1)) / TD_PAGE_POSITIONS] * page_elements;
            const int count = length - start - row;

            fetch_rows<THREADS, TD_PAGE_POSITIONS>(to.keys, row, keys, stride, stride, count);
            fetch_rows<THREADS, TD_PAGE_POSITIONS>(to.values, row, keys + td_values_offset(&shape),
                                                   stride, stride, count);
        }
    });
}

} // namespace

void td_cuda_finish_heads(td_cuda_call call, bool of_decode_rows)
{
    const td_cuda_memory &memory = call.state->memory;

    with_type(memory.shape.dtype, [&](auto type) {
        with_head_size(td_head_stride(&memory.shape), [&](auto size) {
            using T = decltype(type);
            launch(call.state->lane, finish_heads<T, size()>,
                   {dim3(call.rows), FINISHING_WARPS * WARP}, memory,
                   (T *)td_cuda_layer_cache(call), head_rules(call), of_decode_rows);
        });
    });
}

void td_cuda_attend_prefill(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const dim3 blocks(call.step->size.prefill_tiles * memory.shape.heads);
    td_cuda_lane lane = *call.state->lane;

    // Stages of larger heads fill all of a multiprocessor's shared memory.
    lane.shared_percent = td_head_stride(&memory.shape) > 64 ? 100 : lane.shared_percent;
    with_narrow_type(memory.shape.dtype, [&](auto type) {
        with_head_size(td_head_stride(&memory.shape), [&](auto size) {
            using T = decltype(type);
            launch(&lane, attend_prefill<T, size()>,
                   {blocks, THREADS, 2 * sizeof(flash_stage<T, size()>)}, memory,
                   (const T *)td_cuda_layer_cache(call), call.op->scale * TD_LOG2_E,
                   call.op->window);
        });
    });
}

bool td_cuda_prefill_fits(td_cuda_call call)
{
    size_t bytes = 0;

    with_head_size(td_head_stride(&call.state->memory.shape),
                   [&](auto size) { bytes = 2 * sizeof(flash_stage<half, size()>); });
    return bytes + STATIC_SHARED <= call.state->lane->shared_memory;
}
