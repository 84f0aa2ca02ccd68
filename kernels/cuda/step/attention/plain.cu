// Attention in plain f32 arithmetic, for any dtype and head size. A warp takes one head of one row,
// a page at a time: each lane scores one key, and then mixes every 32nd column of the values.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/attention/distance_bias.cuh"
#include "kernels/cuda/step/launchers.h"

namespace
{

static_assert(TD_PAGE_POSITIONS == WARP, "a lane takes one position of a page");

// What one head of a row attends to. Positions run from `first` to `last`, and the row's is `own`.
template <typename T>
struct context {
    const T *query = nullptr; // null in an idle row
    const T *keys;            // of the first page
    const int32_t *pages;     // null if the positions lie in a row
    size_t page_stride;
    int stride;
    int values_offset;
    int first;
    int last;
    int own;

    __device__ const T *keys_from(int start) const
    {
        return keys + (pages ? pages[start / WARP] : start / WARP) * page_stride;
    }
};

template <typename T>
__device__ context<T> cached_context(const td_cuda_memory &memory, const T *cache, int window)
{
    const td_model_shape &shape = memory.shape;
    const td_row row = memory.entries[blockIdx.x].row;
    const int stride = td_head_stride(&shape);

    if (row.slot < 0) {
        return {};
    }
    return {(const T *)memory.query + ((size_t)blockIdx.x * shape.heads + blockIdx.y) * stride,
            cache + td_key_offset(&shape, 0, blockIdx.y / (shape.heads / shape.kv_heads)),
            td_slot_at(memory.slots, &shape, row.slot).pages,
            td_page_elements(&shape),
            stride,
            td_values_offset(&shape),
            td_window_start(window, row.position),
            row.position,
            row.position};
}

template <typename T>
__device__ context<T> packed_context(const td_cuda_memory &memory)
{
    const td_model_shape &shape = memory.shape;
    const td_tile text = memory.packed[blockIdx.x].text;
    const int stride = td_raw_width(&shape);
    const int width = shape.heads * shape.head_size;
    const T *heads = (const T *)memory.raw + blockIdx.y * shape.head_size;

    if (text.count == 0) {
        return {};
    }
    return {heads + (size_t)blockIdx.x * stride,
            heads + (size_t)text.row * stride + width,
            nullptr,
            (size_t)WARP * stride,
            stride,
            width,
            0,
            text.count - 1,
            (int)blockIdx.x - text.row};
}

template <typename T>
__global__ void attend_plain(td_cuda_memory memory, const T *cache, float scale, int window,
                             distance_bias bias)
{
    extern __shared__ float query[];
    __shared__ float shares[WARP];

    const td_model_shape &shape = memory.shape;
    const int lane = threadIdx.x;
    const int head = blockIdx.y;
    T *out = (T *)memory.attended + (size_t)blockIdx.x * td_attended_width(&shape) +
             head * shape.head_size;
    float *mixed = query + shape.head_size;

    release_next_kernel();
    wait_for_previous_kernel();
    const context<T> seen =
        shape.is_encoder ? packed_context<T>(memory) : cached_context(memory, cache, window);
    if (!seen.query) {
        return;
    }
    for (int i = lane; i < shape.head_size; i += WARP) {
        query[i] = float(seen.query[i]);
        mixed[i] = 0;
    }

    float best = -INFINITY;
    float total = 0;
    for (int start = seen.first / WARP * WARP; start <= seen.last; start += WARP) {
        const T *keys = seen.keys_from(start);
        const T *values = keys + seen.values_offset;
        const int count = min(seen.last + 1 - start, WARP);
        float score = 0;

        __syncwarp();
        for (int i = 0; i < shape.head_size && lane < count; i++) {
            score += query[i] * float(keys[lane * seen.stride + i]);
        }
        score = lane < count && start + lane >= seen.first
                    ? score * scale + bias.at(head, start + lane - seen.own)
                    : -INFINITY;

        const float top = fmaxf(best, warp_max(score));
        const float kept = expf(best - top);
        best = top;
        shares[lane] = expf(score - top);
        total = total * kept + warp_sum(shares[lane]);
        __syncwarp();
        for (int i = lane; i < shape.head_size; i += WARP) {
            float sum = mixed[i] * kept;

            for (int position = 0; position < count; position++) {
                sum += shares[position] * float(values[position * seen.stride + i]);
            }
            mixed[i] = sum;
        }
    }
    for (int i = lane; i < shape.head_size; i += WARP) {
        out[i] = T(mixed[i] / total);
    }
}

// The scores wait in `weights` for their sum, each with the lane that made it.
template <typename T>
__global__ void store_weights(td_cuda_memory memory, const T *cache, float scale, int window,
                              float *weights)
{
    take_turn();

    const context<T> seen = cached_context(memory, cache, window);
    const int first = seen.first + threadIdx.x;
    float best = -INFINITY;
    float total = 0;

    weights += td_attention_offset(&memory.shape, memory.entries[blockIdx.x].row, blockIdx.y);
    for (int position = first; position <= seen.last; position += WARP) {
        const T *key = seen.keys_from(position) + position % WARP * seen.stride;
        float score = 0;

        for (int i = 0; i < seen.stride; i += 4) {
            const float4 q = load_four(seen.query + i);
            const float4 k = load_four(key + i);

            score += fmaf(q.x, k.x, q.y * k.y) + fmaf(q.z, k.z, q.w * k.w);
        }
        weights[position] = score * scale;
        best = fmaxf(best, score * scale);
    }
    best = warp_max(best);
    for (int position = first; position <= seen.last; position += WARP) {
        total += expf(weights[position] - best);
    }
    total = warp_sum(total);
    for (int position = first; position <= seen.last; position += WARP) {
        weights[position] = expf(weights[position] - best) / total;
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
               (const T *)td_cuda_layer_cache(call), call.op->scale, call.op->window,
               distance_bias(call));
    });
}

void td_cuda_attention_weights(td_cuda_call call, float *weights)
{
    const td_cuda_memory &memory = call.state->memory;

    with_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, store_weights<T>, {dim3(call.rows, memory.shape.heads), WARP},
               memory, (const T *)td_cuda_layer_cache(call), call.op->scale, call.op->window,
               weights);
    });
}
