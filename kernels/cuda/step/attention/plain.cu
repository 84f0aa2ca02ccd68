// Attention in plain f32 arithmetic, for any dtype and head size. A block takes one head of one
// row, and deals the pages to its warps. Eight lanes read a position, 32 columns at a time.
#include "kernels/cuda/common/warp_sums.cuh"
#include "kernels/cuda/step/attention/distance_bias.cuh"
#include "kernels/cuda/step/launchers.h"

namespace
{

constexpr int MOST_WARPS = 16;
constexpr int ORDERED_WARPS = 4;   // on a deterministic device
constexpr int RESIDENT_WARPS = 16; // that a multiprocessor has registers for
constexpr int PIECES = 8;          // of a page, with four positions each

static_assert(TD_PAGE_POSITIONS == WARP, "a lane scores one position of a page");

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
        return keys + (pages ? read_early(&pages[start / WARP]) : start / WARP) * page_stride;
    }
};

// It may precede the wait.
template <typename T>
__device__ context<T> cached_context(const td_cuda_memory &memory, const T *cache, int window)
{
    const td_model_shape &shape = memory.shape;
    const td_row *entry = &memory.entries[blockIdx.x].row;
    const td_row row = {read_early(&entry->slot), read_early(&entry->position)};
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

// A lane's four columns of every fourth position, with zeros for what is not attended to.
template <typename T, bool ALIGNED>
__device__ void load_part(float4 (&part)[PIECES], const T *lines, const context<T> &seen, int start,
                          int column, int size)
{
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
        const int place = 4 * i + threadIdx.x % WARP / PIECES;
        const T *from = lines + place * seen.stride + column;

        part[i] = {};
        if (start + place < seen.first || start + place > seen.last || column >= size) {
            continue;
        }
        if constexpr (ALIGNED) {
            part[i] = load_four(from);
        } else {
#pragma unroll
            for (int j = 0; j < 4; j++) {
                (&part[i].x)[j] = column + j < size ? float(from[j]) : 0;
            }
        }
    }
}

// A softmax in progress, over one warp's pages.
template <typename T, bool ALIGNED>
struct running_softmax {
    const context<T> &seen;
    int size;
    const float *query;
    float *mixed;
    float best = -INFINITY;
    float total = 0;

    __device__ void add_page(int start, float scale, const distance_bias &bias)
    {
        const int lane = threadIdx.x % WARP;
        const int own = 4 * (lane % PIECES);
        const int position = start + own + lane / PIECES;
        const T *keys = seen.keys_from(start);
        float4 part[PIECES];
        float terms[PIECES] = {};

#pragma unroll 2
        for (int sweep = 0; sweep < size; sweep += WARP) {
            const float4 q = load_four(query + sweep + own);

            load_part<T, ALIGNED>(part, keys, seen, start, sweep + own, size);
#pragma unroll
            for (int i = 0; i < PIECES; i++) {
                terms[i] +=
                    fmaf(q.x, part[i].x, q.y * part[i].y) + fmaf(q.z, part[i].z, q.w * part[i].w);
            }
        }

        const float product = warp_sums<PIECES, 1, PIECES>(terms);
        const float score = position >= seen.first && position <= seen.last
                                ? product * scale + bias.at(blockIdx.y, position - seen.own)
                                : -INFINITY;
        const float top = fmaxf(best, warp_max(score));
        const float kept = expf(best - top);
        const float share = expf(score - top);

        best = top;
        total = total * kept + warp_sum(share);
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            terms[i] = __shfl_sync(ALL_LANES, share, i, PIECES);
        }
#pragma unroll 2
        for (int sweep = 0; sweep < size; sweep += WARP) {
            float *out = mixed + sweep + own + lane / PIECES;
            float sums[4] = {};

            load_part<T, ALIGNED>(part, keys + seen.values_offset, seen, start, sweep + own, size);
#pragma unroll
            for (int i = 0; i < 4 * PIECES; i++) {
                sums[i % 4] += terms[i / 4] * (&part[i / 4].x)[i % 4];
            }
            *out = *out * kept + warp_sums<4, PIECES>(sums);
        }
    }
};

// ALIGNED heads can be read four columns at a time.
template <typename T, bool ALIGNED>
__global__ __launch_bounds__(MOST_WARPS *WARP) void attend_plain(td_cuda_memory memory,
                                                                 const T *cache, float scale,
                                                                 int window, distance_bias bias)
{
    extern __shared__ float4 shared[];
    __shared__ float bests[MOST_WARPS];
    __shared__ float totals[MOST_WARPS];

    const td_model_shape &shape = memory.shape;
    const int size = shape.head_size;
    const int padded = TD_ROUND_UP(size, WARP);
    const int warp = warp_number();
    const int warps = blockDim.x / WARP;
    float *query = (float *)shared;
    float *mixed = query + padded; // [warps, padded]

    release_next_kernel();
    if (shape.is_encoder) {
        wait_for_previous_kernel();
    }
    const context<T> seen =
        shape.is_encoder ? packed_context<T>(memory) : cached_context(memory, cache, window);
    const int first_start = seen.first / WARP * WARP + warp * WARP;

    if (seen.pages && first_start <= seen.last && warps == MOST_WARPS) {
        const T *page = seen.keys_from(first_start);

        for (int i = threadIdx.x % WARP * WARP; i < 2 * seen.values_offset; i += WARP * WARP) {
            prefetch(page + i);
        }
    }
    for (int i = threadIdx.x; i < warps * padded; i += blockDim.x) {
        mixed[i] = 0;
    }
    wait_for_previous_kernel();
    if (!seen.query) {
        return;
    }
    for (int i = threadIdx.x; i < padded; i += blockDim.x) {
        query[i] = i < size ? float(seen.query[i]) : 0;
    }
    __syncthreads();

    running_softmax<T, ALIGNED> softmax = {seen, size, query, mixed + warp * padded};
    for (int start = first_start; start <= seen.last; start += warps * WARP) {
        softmax.add_page(start, scale, bias);
    }
    bests[warp] = softmax.best;
    totals[warp] = softmax.total;
    __syncthreads();

    const int lane = threadIdx.x % WARP;
    const float best = lane < warps ? bests[lane] : -INFINITY;
    const float weight = expf(best - warp_max(best));
    const float total = warp_sum(lane < warps ? weight * totals[lane] : 0);
    T *out =
        (T *)memory.attended + (size_t)blockIdx.x * td_attended_width(&shape) + blockIdx.y * size;

    for (int column = threadIdx.x; column < padded; column += blockDim.x) {
        float sum = 0;

        for (int i = 0; i < warps; i++) {
            sum += __shfl_sync(ALL_LANES, weight, i) * mixed[i * padded + column];
        }
        if (column < size) {
            out[column] = T(sum / total);
        }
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
    const td_cuda_lane *lane = call.state->lane;
    const size_t line_bytes = TD_ROUND_UP(memory.shape.head_size, WARP) * sizeof(float);
    const int64_t blocks = (int64_t)call.rows * memory.shape.heads;
    int warps = call.state->deterministic ? ORDERED_WARPS : MOST_WARPS;

    while (warps > 1 && ((1 + warps) * line_bytes + STATIC_SHARED > lane->shared_memory ||
                         (!call.state->deterministic &&
                          blocks * warps > 2 * RESIDENT_WARPS * lane->multiprocessors))) {
        warps /= 2;
    }
    with_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const bool is_aligned = !memory.shape.is_encoder || memory.shape.head_size % 4 == 0;

        launch(lane, is_aligned ? attend_plain<T, true> : attend_plain<T, false>,
               {dim3(call.rows, memory.shape.heads), warps * WARP, (1 + warps) * line_bytes},
               memory, (const T *)td_cuda_layer_cache(call), call.op->scale, call.op->window,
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
