// Flash attention in f32, without tensor cores.
//
// Sixteen lanes share some queries. Each has four of a span's keys, and then four of every 64
// columns of the result. Values arrive while keys are scored, and keys while values are mixed.
#include <cfloat>

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ops/attention/heads.cuh"
#include "kernels/step/sampling.h"

namespace
{

constexpr int THREADS = 256;
constexpr int LANES = 16;
constexpr int SPAN = 4 * LANES;
constexpr int LARGEST_HEAD = 128;

// Arithmetic bounds this kernel, so the long strips of all heads start first, cached or not.
constexpr int64_t ALL_HEADS = int64_t(1) << 31;

// A lane has HELD queries. The padding keeps neighbouring rows in different banks.
template <int SIZE, int HELD>
struct shared_memory {
    static constexpr int ROWS = HELD * THREADS / LANES;

    float queries[ROWS][SIZE + 4];
    float keys[SPAN][SIZE + 4];
    float values[SPAN][SIZE];
    float shares[ROWS][SPAN + LANES];
};

// Zeros take the place of what does not exist.
template <int ROWS, int PITCH>
__device__ void start_rows(float (&to)[ROWS][PITCH], const float *from, int64_t stride, int size,
                           int count)
{
    constexpr int TURN = THREADS / (PITCH / 64 * 16);
    const int row = threadIdx.x / (THREADS / TURN);
    const int column = threadIdx.x % (THREADS / TURN) * 4;

    from += row * stride + column;
#pragma unroll
    for (int turn = 0; turn < ROWS; turn += TURN, from += TURN * stride) {
        copy_or_clear(&to[row + turn][column], from, row + turn < count && column < size);
    }
}

// A lane's part of every second row from `row` on.
template <int SIZE, int HELD>
struct lane_rows {
    shared_memory<SIZE, HELD> &shared;
    const int row = threadIdx.x / WARP * 2 * HELD + threadIdx.x % WARP / LANES;
    const int lane = threadIdx.x % LANES;
    float best[HELD];
    float total[HELD] = {};
    float4 mixed[HELD][SIZE / 64] = {};

    __device__ explicit lane_rows(shared_memory<SIZE, HELD> &given) : shared(given)
    {
#pragma unroll
        for (float &each : best) {
            each = -FLT_MAX;
        }
    }

    // The block's first query sees the span's keys up to `reach`, and none sees any after `last`.
    __device__ void score(int size, int reach, int last, float scale)
    {
        float scores[HELD][4] = {};

#pragma unroll 2
        for (int k = 0; k < size; k += 4) {
            float4 keys[4];

#pragma unroll
            for (int j = 0; j < 4; j++) {
                keys[j] = load_four(&shared.keys[lane + LANES * j][k]);
            }
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                const float4 query = load_four(&shared.queries[row + 2 * i][k]);

#pragma unroll
                for (int at = 0; at < 16; at++) {
                    scores[i][at % 4] += (&query.x)[at / 4] * (&keys[at % 4].x)[at / 4];
                }
            }
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            share(i, scores[i], min(reach + row + 2 * i, last) - lane, scale);
        }
    }

    __device__ void share(int i, float (&scores)[4], int limit, float scale)
    {
        float top = best[i];

#pragma unroll
        for (int j = 0; j < 4; j++) {
            scores[j] = LANES * j > limit ? -INFINITY : __fmul_rn(scores[j], scale);
            top = fmaxf(top, scores[j]);
        }
        top = warp_max(top, 1, LANES);

        const float kept = power_of_two(best[i] - top);
        best[i] = top;
        total[i] *= kept;
#pragma unroll
        for (float4 &four : mixed[i]) {
            four = each(four, [&](float sum) { return sum * kept; });
        }
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const float weight = power_of_two(scores[j] - top);

            total[i] += weight;
            shared.shares[row + 2 * i][lane + LANES * j] = weight;
        }
    }

    __device__ void mix(int keys)
    {
#pragma unroll 2
        for (int k = 0; k < keys; k += 4) {
            float4 values[4][SIZE / 64];

#pragma unroll
            for (int at = 0; at < SIZE / 16; at++) {
                values[at % 4][at / 4] =
                    load_four(&shared.values[k + at % 4][at / 4 * 64 + 4 * lane]);
            }
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                const float4 weights = load_four(&shared.shares[row + 2 * i][k]);

#pragma unroll
                for (int at = 0; at < SIZE / 16; at++) {
                    const float weight = (&weights.x)[at % 4];
                    float4 &sums = mixed[i][at / 4];

                    sums = sums + each(values[at % 4][at / 4], [&](float x) { return weight * x; });
                }
            }
        }
    }

    __device__ void store(float *out, int64_t stride, int size, int count) const
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            const float sum = warp_sum(total[i], 1, LANES);
            const float factor = 1 / sum;

#pragma unroll
            for (int column = 0; column < SIZE; column += 64) {
                if (row + 2 * i < count && column + 4 * lane < size) {
                    store_as(out + (row + 2 * i) * stride + column + 4 * lane,
                             each(mixed[i][column / 64],
                                  [&](float x) { return sum == 0 ? 0 : x * factor; }));
                }
            }
        }
    }
};

template <int SIZE, int HELD>
__global__ __launch_bounds__(THREADS, SIZE *HELD <= 256 ? 2 : 1) void attend_floats(
    const __grid_constant__ td_attention call, const head_finder finder, const strip_order order,
    float scale)
{
    extern __shared__ __align__(16) char memory[];
    auto &shared = *(shared_memory<SIZE, HELD> *)memory;
    const query_strip strip = order.strip_of(call, blockIdx.x);
    const float *keys = finder.find<float>(call.k, strip.head);
    const float *values = finder.find<float>(call.v, strip.head);
    const int warp_reach = strip.reach + (warp_number() + 1) * 2 * HELD - 1;
    const bool has_rows = warp_number() * 2 * HELD < strip.count;
    lane_rows<SIZE, HELD> rows(shared);

    take_turn();
    if (strip.keys > 0) {
        start_rows(shared.queries,
                   finder.find<float>(call.q, strip.head) + strip.first * call.q.row_stride,
                   call.q.row_stride, call.size, strip.count);
        start_rows(shared.keys, keys, call.k.row_stride, call.size, strip.keys);
    }
#pragma unroll 1
    for (int start = 0; start < strip.keys; start += SPAN) {
        const int left = strip.keys - start;
        const bool sees = has_rows && start <= warp_reach;

        wait_for_copies();
        __syncthreads();
        start_rows(shared.values, values + start * call.v.row_stride, call.v.row_stride,
                   call.value_size, left);
        if (sees) {
            rows.score(call.size, strip.reach - start, left - 1, scale);
        }
        wait_for_copies();
        __syncthreads();
        if (left > SPAN) {
            start_rows(shared.keys, keys + (start + SPAN) * call.k.row_stride, call.k.row_stride,
                       call.size, left - SPAN);
        }
        if (sees) {
            rows.mix(min(left, SPAN));
        }
    }
    rows.store(finder.find<float>(call.out, strip.head) + strip.first * call.out.row_stride,
               call.out.row_stride, call.value_size, strip.count);
}

template <int SIZE, int HELD>
bool launch_floats(const td_cuda_lane *lane, const td_attention &call)
{
    using memory = shared_memory<SIZE, HELD>;
    const int64_t blocks = strip_count(call, memory::ROWS);

    if (blocks > INT32_MAX || sizeof(memory) + STATIC_SHARED > lane->shared_memory) {
        return false;
    }
    launch(lane, attend_floats<SIZE, HELD>, {dim3(blocks), THREADS, sizeof(memory)}, call,
           head_finder(call), strip_order(call, memory::ROWS, ALL_HEADS),
           (float)call.scale * TD_LOG2_E);
    return true;
}

// A strip of 128 queries takes about 1.6 times as long as one of 64. Strips of equal length run in
// waves, and causal ones even out once a multiprocessor has about two.
bool takes_long_strips(const td_cuda_lane *lane, const td_attention &call)
{
    const auto waves = [&](int rows) {
        return TD_DIVIDE_UP(strip_count(call, rows), lane->multiprocessors);
    };

    return call.causal ? call.queries > 64 && 5 * strip_count(call, 128) > 9 * lane->multiprocessors
                       : 8 * waves(128) < 5 * waves(64);
}

template <int SIZE>
bool launch_best(const td_cuda_lane *lane, const td_attention &call)
{
    return (takes_long_strips(lane, call) && launch_floats<SIZE, 8>(lane, call)) ||
           launch_floats<SIZE, 4>(lane, call);
}

} // namespace

bool td_cuda_attend_floats(const td_cuda_lane *lane, const td_attention *attention)
{
    const td_attention &call = *attention;
    const int64_t size = TD_MAX(call.size, call.value_size);
    const bool is_one_turn =
        call.keys <= SPAN && size <= 64 && strip_count(call, 64) <= lane->multiprocessors;
    const bool occupies =
        call.queries >= 32 && 4 * strip_count(call, 64) >= 3 * lane->multiprocessors;

    if (call.out.dtype != TD_F32 || (call.size | call.value_size) % 4 != 0 || size > LARGEST_HEAD ||
        call.size == 0 || !(call.scale > 0) || !(is_one_turn || occupies)) {
        return false;
    }
    return (size <= 64 ? launch_best<64> : launch_best<LARGEST_HEAD>)(lane, call);
}
