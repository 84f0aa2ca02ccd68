// A step's attention for prefill: flash attention over a sequence's pages. A block takes one head
// of one tile.
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/step/attention/heads.cuh"
#include "kernels/cuda/step/attention/ordered_flash.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

constexpr int CLASSES = 256; // of cost
constexpr int MOST_PAGES = INT32_MAX / TD_PAGE_POSITIONS + 1;

static_assert(TD_TILE_ROWS == FLASH_GROUP_ROWS, "a tile is one group's rows");
static_assert(FLASH_BOX_ROWS == TD_PAGE_POSITIONS, "a box is a page");

// Lists the tiles with the most keys first, so that no long one is left to run alone, and then
// empty ones. It releases no kernel, so all that follow may read the list before their wait.
__global__ __launch_bounds__(CLASSES) void list_strips(td_cuda_strip *strips,
                                                       const td_step_entry *entries, int tiles)
{
    __shared__ int places[CLASSES];
    const auto for_each_strip = [&](auto visit) {
        for (int index = threadIdx.x; index < tiles; index += CLASSES) {
            const td_tile tile = entries[index].tile;
            const td_row first = tile.count > 0 ? entries[tile.row].row : td_row{};
            const td_cuda_strip strip = {tile.row, tile.count, first.slot, first.position};
            const float keys = strip.count > 0 ? strip.position + strip.count : 1;

            // Eight classes to a doubling.
            visit(strip, strip.count > 0 ? (__float_as_int(0x1p31f) - __float_as_int(keys)) >> 20
                                         : CLASSES - 1);
        }
        __syncthreads();
    };
    int before = 0;

    places[threadIdx.x] = 0;
    __syncthreads();
    wait_for_previous_kernel();
    for_each_strip([&](td_cuda_strip, int rank) { atomicAdd(&places[rank], 1); });
#pragma unroll 16
    for (int rank = 0; rank < CLASSES; rank++) {
        before += rank < threadIdx.x ? places[rank] : 0;
    }
    __syncthreads();
    places[threadIdx.x] = before;
    __syncthreads();
    for_each_strip([&](td_cuda_strip strip, int rank) {
        strips[atomicAdd(&places[rank], 1)] = strip;
        __threadfence();
    });
}

// An ORDERED block has a second set of sums.
template <typename T, int SIZE, bool ORDERED>
__global__ __launch_bounds__(
    FLASH_GROUP_THREADS,
    (flash_block<T, SIZE, 1>::RESIDENT -
     (ORDERED && SIZE == 64))) void attend_prefill(const __grid_constant__ td_cuda_memory memory,
                                                   const __grid_constant__ CUtensorMap map,
                                                   const T *cache, divisor heads, divisor group,
                                                   float scale, int window)
{
    extern __shared__ __align__(1024) char shared[];
    const td_model_shape &shape = memory.shape;
    const int head = blockIdx.x % heads;

    release_next_kernel();
    const int4 listed = __ldcg((const int4 *)&memory.strips[blockIdx.x / heads]);
    const td_cuda_strip strip = {listed.x, listed.y, listed.z, listed.w};
    if (strip.count == 0) {
        wait_for_previous_kernel();
        return;
    }

    const int32_t *pages = td_slot_at(memory.slots, &shape, strip.slot).pages;
    const int length = strip.position + strip.count;
    const int stride = td_head_stride(&shape);
    const flash_queries<T> queries = {
        .query =
            (const T *)memory.query + (size_t)strip.row * td_query_width(&shape) + head * stride,
        .out = (T *)memory.attended + (size_t)strip.row * td_attended_width(&shape) +
               head * shape.head_size,
        .query_stride = td_query_width(&shape),
        .out_stride = td_attended_width(&shape),
        .size = stride,
        .value_size = shape.head_size,
        .count = strip.count,
        .keys = length,
        .reach = strip.position,
        .window = window,
        .scale = scale,
    };
    const int kv_head = head / group;
    const auto locate = [&](int start, bool of_values) {
        const int page = pages[unsigned(min(start, length - 1)) / TD_PAGE_POSITIONS];
        const T *keys = cache + td_key_offset(&shape, 0, kv_head) + page * td_page_elements(&shape);

        return flash_box<T>{keys + of_values * td_values_offset(&shape), stride, stride, &map,
                            make_int3(0, 2 * kv_head + of_values, page)};
    };

    hopper::prefetch_map(map);
    if constexpr (ORDERED) {
        flash_attend_in_order<flash_block<T, SIZE, 1>>(queries, shared, wait_for_previous_kernel,
                                                       locate);
    } else {
        flash_attend<flash_block<T, SIZE, 1>>(queries, shared, wait_for_previous_kernel, locate);
    }
}

bool is_first_attention(td_cuda_call call)
{
    for (const td_step_op *op = call.op; op > call.state->ops; op--) {
        if (op[-1].kind == TD_STEP_ATTENTION) {
            return false;
        }
    }
    return true;
}

template <typename T, int SIZE>
void launch_prefill(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_model_shape &shape = memory.shape;
    const int tiles = call.step->size.prefill_tiles;
    const int stride = td_head_stride(&shape);
    const T *cache = (const T *)td_cuda_layer_cache(call);
    td_cuda_lane lane = *call.state->lane;
    const launch_shape blocks = flash_block<T, SIZE, 1>::shape(&lane, tiles * shape.heads);
    const CUtensorMap map =
        flash_map(&lane, cache, {MOST_PAGES, 2 * shape.kv_heads, TD_PAGE_POSITIONS, stride},
                  {(int64_t)td_page_elements(&shape), td_values_offset(&shape), stride});

    if (is_first_attention(call)) {
        launch(&lane, list_strips, {1, CLASSES}, memory.strips, memory.entries, tiles);
    }
    if (SIZE > 64 || blocks.blocks.x > 2u * lane.multiprocessors) {
        lane.shared_percent = 100;
    }
    launch(&lane,
           call.state->deterministic ? attend_prefill<T, SIZE, true>
                                     : attend_prefill<T, SIZE, false>,
           blocks, memory, map, cache, divisor(shape.heads), divisor(shape.heads / shape.kv_heads),
           call.op->scale * TD_LOG2_E, call.op->window);
}

} // namespace

void td_cuda_attend_prefill(td_cuda_call call)
{
    const td_model_shape &shape = call.state->memory.shape;

    with_narrow_type(shape.dtype, [&](auto type) {
        with_head_size(td_head_stride(&shape),
                       [&](auto size) { launch_prefill<decltype(type), size()>(call); });
    });
}

bool td_cuda_prefill_fits(td_cuda_call call)
{
    size_t bytes = 0;

    with_head_size(td_head_stride(&call.state->memory.shape), [&](auto size) {
        bytes = flash_block<half, size(), 1>::shape(call.state->lane, 1).shared_bytes;
    });
    return bytes + STATIC_SHARED <= call.state->lane->shared_memory;
}
