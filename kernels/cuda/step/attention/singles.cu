// Attention for decoding, where each query has a KV head of 64 to itself and contexts are short. A
// block takes one head of one row. One query leaves the tensor cores nothing to gain on the values,
// so this ends sooner than decode.cu would.
//
// Pages are dealt to sixteen shares, which are merged in a fixed order. A warp takes one share, or
// several where there are rows enough to fill the device that way; the result is the same.
//
// Only the newest key and value come from this step, so a warp's first page is in its registers
// before the previous kernel ends.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

constexpr int SHARES = 16;
constexpr int RESIDENT_WARPS = 16; // that a multiprocessor has registers for
constexpr int FEWEST_WARPS = 4;
constexpr int SIZE = 64;
constexpr int PIECES = TD_PAGE_POSITIONS / 4;

static_assert(offsetof(td_step_entry, decodes) == 12 && sizeof(td_step_entry) % 16 == 0,
              "one load fetches a row and its flag");

// A lane's part of one head's page: eight columns of every fourth position. A warp's load is then
// 512 bytes in a row.
template <typename T>
struct page_part {
    uint4 keys[PIECES] = {};
    uint4 values[PIECES] = {};

    __device__ static int position_of(int piece)
    {
        return 4 * piece + threadIdx.x % WARP / 8;
    }

    // Loads positions [from, to) of the page. The rest may hold anything, even NaN.
    __device__ void load(const T *page, int from, int to)
    {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const T *key = page + 8 * (i * WARP + threadIdx.x % WARP);

            if (position_of(i) >= from && position_of(i) < to) {
                load_with_policy(keys[i], key, evict_first());
                load_with_policy(values[i], key + TD_PAGE_POSITIONS * SIZE, evict_first());
            }
        }
    }
};

// A softmax in progress. Each eight lanes hold the terms of their own positions.
struct running_softmax {
    float best = -INFINITY;
    float total = 0;
    float mixed[8] = {};

    // To the tensor cores, a key's two chunks are two lines, and the query's are two columns.
    template <typename T>
    __device__ void add(const page_part<T> &page, uint4 query, int count, float scale)
    {
        const bool second_chunk = lane_place().line % 2;
        float products[PIECES / 2][4] = {};
        float scores[PIECES];
        float page_best = -INFINITY;

#pragma unroll
        for (int i = 0; i < PIECES; i += 2) {
            multiply_chunk<T>(products[i / 2], page.keys[i], page.keys[i + 1], query);
        }
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const float *pair = &products[i / 2][i % 2 * 2];
            const float score = warp_sum(second_chunk ? pair[1] : pair[0], 4, 8);

            scores[i] = page.position_of(i) < count ? score * scale : -INFINITY;
            page_best = fmaxf(page_best, scores[i]);
        }
        page_best = fmaxf(best, warp_max(page_best, 8));

        const float kept = power_of_two(best - page_best);
        best = page_best;
        total *= kept;
#pragma unroll
        for (float &value : mixed) {
            value *= kept;
        }
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
            const float share = power_of_two(scores[i] - best);

            total += share;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const float2 pair = unpack<T>(((const uint32_t *)&page.values[i])[j]);

                mixed[2 * j] += share * pair.x;
                mixed[2 * j + 1] += share * pair.y;
            }
        }
    }

    // Two lanes swap halves of their first 2 * HALF values, and each sums the half that it keeps.
    template <int HALF>
    __device__ void fold()
    {
        const bool upper = threadIdx.x & 4 * HALF;

#pragma unroll
        for (int j = 0; j < HALF; j++) {
            const float low = mixed[j];
            const float high = mixed[HALF + j];

            mixed[j] =
                (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, 4 * HALF);
        }
    }

    // Adds the positions together.
    __device__ void store(float *out)
    {
        const int lane = threadIdx.x % WARP;

        fold<4>();
        fold<2>();
        total = warp_sum(total, 8);
        *(float2 *)&out[lane % 8 * 8 + lane / 8 * 2] = make_float2(mixed[0], mixed[1]);
    }
};

template <typename T>
__global__ __launch_bounds__(SHARES *WARP) void attend_singles(td_cuda_memory memory,
                                                               const T *cache, float scale)
{
    constexpr int ROUND = SHARES * TD_PAGE_POSITIONS;
    __shared__ __align__(8) float mixed[SHARES][SIZE];
    __shared__ float best[SHARES];
    __shared__ float total[SHARES];

    const int row = blockIdx.x / memory.shape.heads;
    const int head = blockIdx.x % memory.shape.heads;
    const size_t column = (size_t)blockIdx.x * SIZE;

    release_next_kernel();
    const int4 entry = __ldcg((const int4 *)&memory.entries[row]);
    const int position = entry.y;
    if (!entry.w) {
        wait_for_previous_kernel();
        return;
    }

    // Where a warp's next page starts. That is past the row's position once there are no more.
    const auto after = [&](int start) {
        const int next_share = start % ROUND + blockDim.x / WARP * TD_PAGE_POSITIONS;

        return start + ROUND <= position || next_share >= ROUND ? start + ROUND : next_share;
    };
    const int32_t *pages = td_slot_at(memory.slots, &memory.shape, entry.x).pages;
    const auto page_at = [&](int start) {
        const int page = start <= position ? read_early(&pages[start / TD_PAGE_POSITIONS]) : 0;

        return cache + td_key_offset(&memory.shape, page * TD_PAGE_POSITIONS, head);
    };
    int start = warp_number() * TD_PAGE_POSITIONS;
    const T *first_page = page_at(start);
    page_part<T> page;

    page.load(first_page, 0, position - start);

    // Fetching ahead shortens a step of few rows. In one of many, memory is already busy.
    for (int later = after(start); later <= position && blockDim.x == SHARES * WARP;
         later = after(later)) {
        const T *line = page_at(later) + threadIdx.x % WARP * SIZE;

        prefetch(line);
        prefetch(line + TD_PAGE_POSITIONS * SIZE);
    }
    wait_for_previous_kernel();

    const uint4 query = *(const uint4 *)((const T *)memory.query + column + threadIdx.x % 8 * 8);
    page.load(first_page, position - start, position - start + 1);

    running_softmax softmax;
    while (start <= position) {
        const int share = start % ROUND / TD_PAGE_POSITIONS;
        const bool share_ends = start + ROUND > position;
        const int next = after(start);
        const T *next_page = page_at(next);

        softmax.add(page, query, position + 1 - start, scale);
        start = next;
        if (start <= position) {
            page = {};
            page.load(next_page, 0, position + 1 - start);
        }
        if (share_ends) {
            softmax.store(mixed[share]);
            if (threadIdx.x % WARP == 0) {
                best[share] = softmax.best;
                total[share] = softmax.total;
            }
            softmax = {};
        }
    }
    __syncthreads();

    if (threadIdx.x < SIZE) {
        const int last = position / TD_PAGE_POSITIONS;
        float overall = -INFINITY;
        float numerator = 0;
        float denominator = 0;

#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            overall = fmaxf(overall, best[min(i, last)]);
        }
#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            const float weight = i <= last ? power_of_two(best[min(i, last)] - overall) : 0;

            numerator += weight * mixed[min(i, last)][threadIdx.x];
            denominator += weight * total[min(i, last)];
        }
        ((T *)memory.attended)[column + threadIdx.x] = T(__fdividef(numerator, denominator));
    }
}

} // namespace

bool td_cuda_singles_fit(td_cuda_call call)
{
    const td_model_shape &shape = call.state->memory.shape;

    return shape.head_size == SIZE && shape.heads == shape.kv_heads && call.op->window == 0 &&
           !td_reads_raw(call.op);
}

void td_cuda_attend_singles(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const int blocks = call.step->size.decode_rows * memory.shape.heads;
    int warps = SHARES;

    while (warps > FEWEST_WARPS &&
           blocks * warps > RESIDENT_WARPS * call.state->lane->multiprocessors) {
        warps /= 2;
    }
    with_narrow_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, attend_singles<T>, {dim3(blocks), warps * WARP}, memory,
               (const T *)td_cuda_layer_cache(call), call.op->scale * TD_LOG2_E);
    });
}
