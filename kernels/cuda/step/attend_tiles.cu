// Flash attention for prefill: a block takes one head of one tile, over the sequence's pages.
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

constexpr int SIZE = TD_CUDA_FAST_HEAD_SIZE;
constexpr int THREADS = FLASH_GROUP_THREADS;

static_assert(TD_TILE_ROWS == FLASH_GROUP_ROWS, "a tile is one group's rows");
static_assert(SIZE == 64, "a head is one panel");
static_assert(FLASH_SPAN % TD_PAGE_POSITIONS == 0, "a span is whole pages");

template <typename T>
__global__ __launch_bounds__(THREADS) void attend_tiles(td_cuda_memory memory, const T *cache,
                                                        float scale)
{
    __shared__ flash_stage<T, SIZE> stages[2];

    // Later tiles of a sequence have more keys, so they start first.
    const int block = gridDim.x - 1 - blockIdx.x;
    const int head = block % memory.shape.heads;

    release_next_kernel();
    wait_for_previous_kernel();
    const td_tile tile = memory.entries[block / memory.shape.heads].tile;
    if (tile.count == 0) {
        return;
    }

    const td_row first = memory.entries[tile.row].row;
    const int32_t *pages = td_slot_at(memory.slots, &memory.shape, first.slot).pages;
    const int length = first.position + tile.count;
    const int width = td_padded(memory.shape.width);
    const size_t corner = (size_t)tile.row * width + head * SIZE;
    const flash_queries<T> queries = {
        .query = (const T *)memory.query + corner,
        .out = (T *)memory.attended + corner,
        .query_stride = width,
        .out_stride = width,
        .size = SIZE,
        .value_size = SIZE,
        .count = tile.count,
        .keys = length,
        .reach = first.position,
        .scale = scale,
    };

    flash_attend(queries, stages, [&](flash_stage<T, SIZE> &to, int start) {
#pragma unroll
        for (int page_start = 0; page_start < FLASH_SPAN; page_start += TD_PAGE_POSITIONS) {
            const int page = pages[min(start + page_start, length - 1) / TD_PAGE_POSITIONS];
            const T *keys = cache + td_key_offset(&memory.shape, page * TD_PAGE_POSITIONS, head);

#pragma unroll
            for (int turn = 0; turn < TD_PAGE_POSITIONS * SIZE; turn += 8 * THREADS) {
                const int at = turn + 8 * threadIdx.x;
                const int position = page_start + at / SIZE;
                const bool written = start + position < length;

                copy_or_clear(to.keys->at(position, at % SIZE), keys + at, written);
                copy_or_clear(to.values->at(position, at % SIZE),
                              keys + TD_PAGE_POSITIONS * SIZE + at, written);
            }
        }
    });
}

} // namespace

void td_cuda_attend_tiles(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const launch_shape shape = {dim3(call.step->size.prefill_tiles * memory.shape.heads), THREADS};

    with_narrow_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, attend_tiles<T>, shape, memory,
               (const T *)td_cuda_layer_cache(call), call.op->scale * TD_LOG2_E);
    });
}
