// Attention in plain f32 arithmetic, for any dtype and head size. A warp takes one head of one row,
// a page at a time: each lane scores one key, and then mixes every 32nd column of the values.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"

namespace
{

static_assert(TD_PAGE_POSITIONS == WARP, "a lane takes one position of a page");

template <typename T>
__global__ void attend_plain(td_cuda_memory memory, const T *cache, float scale, int window)
{
    extern __shared__ float query[];
    __shared__ float shares[WARP];

    const td_model_shape &shape = memory.shape;
    const int lane = threadIdx.x;
    const int head = blockIdx.y;
    const int stride = td_head_stride(&shape);
    const int kv_head = head / (shape.heads / shape.kv_heads);
    const T *given = (const T *)memory.query + ((size_t)blockIdx.x * shape.heads + head) * stride;
    T *out = (T *)memory.attended + (size_t)blockIdx.x * td_attended_width(&shape) +
             head * shape.head_size;
    float *mixed = query + shape.head_size;

    release_next_kernel();
    wait_for_previous_kernel();
    const td_row row = memory.entries[blockIdx.x].row;
    if (row.slot < 0) {
        return;
    }
    for (int i = lane; i < shape.head_size; i += WARP) {
        query[i] = float(given[i]);
        mixed[i] = 0;
    }

    const int32_t *pages = td_slot_at(memory.slots, &shape, row.slot).pages;
    const int first = td_window_start(window, row.position);
    float best = -INFINITY;
    float total = 0;
    for (int start = first / WARP * WARP; start <= row.position; start += WARP) {
        const T *keys = cache + td_key_offset(&shape, pages[start / WARP] * WARP, kv_head);
        const T *values = keys + td_values_offset(&shape);
        const int count = min(row.position + 1 - start, WARP);
        float score = 0;

        __syncwarp();
        for (int i = 0; i < shape.head_size && lane < count; i++) {
            score += query[i] * float(keys[lane * stride + i]);
        }
        score = lane < count && start + lane >= first ? score * scale : -INFINITY;

        const float top = fmaxf(best, warp_max(score));
        const float kept = expf(best - top);
        best = top;
        shares[lane] = expf(score - top);
        total = total * kept + warp_sum(shares[lane]);
        __syncwarp();
        for (int i = lane; i < shape.head_size; i += WARP) {
            float sum = mixed[i] * kept;

            for (int position = 0; position < count; position++) {
                sum += shares[position] * float(values[position * stride + i]);
            }
            mixed[i] = sum;
        }
    }
    for (int i = lane; i < shape.head_size; i += WARP) {
        out[i] = T(mixed[i] / total);
    }
}

} // namespace

void td_cuda_attend_plain(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const launch_shape shape = {dim3(call.rows, memory.shape.heads), WARP,
                                2 * memory.shape.head_size * sizeof(float)};

    with_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, attend_plain<T>, shape, memory,
               (const T *)td_cuda_layer_cache(call), call.op->scale, call.op->window);
    });
}
