// Attention for a few queries that share their keys, on tensor cores: the heads of one decode row
// that have the same KV head, in a model's step or in the attention op.
//
// This is bound by reading the keys and values, which go straight into registers, a unit of
// positions at a time. The order of the sums follows from the positions alone:
//
//   - Segments of the context are dealt to the splits in turn. A split has a block.
//   - A split's units are dealt to its shares in turn. A warp takes one share, or several where
//     there are blocks enough to fill the device.
//   - Shares are merged from first to last, and then splits, by the block that ends last.
#ifndef TD_CUDA_DECODE_ATTENTION_CUH
#define TD_CUDA_DECODE_ATTENTION_CUH

#include <cfloat>

#include "kernels/cuda/common/warp.cuh"

namespace decode
{

constexpr int SHARES = 8;
constexpr int MAX_QUERIES = 8;
constexpr int MAX_SPLITS = 32;

// SIZE is a head's size rounded up to 64, 128 or 256. A unit then has the same bytes for each.
__host__ __device__ constexpr int unit_of(int size)
{
    return 2048 / size;
}

// Floats between the results of two queries: the sums, then the best score and the total weight.
__host__ __device__ constexpr int result_stride(int size)
{
    return size + 4;
}

inline int size_for(int64_t head_size)
{
    return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

// How contexts are split. It must not depend on the batch, if the results must not.
struct splitting {
    int segment; // positions; a power of two
    int splits;

    splitting() = default;

    // `blocks` is how many one split takes.
    splitting(const td_cuda_lane *lane, int size, int64_t blocks, int rounds = 2)
        : segment(rounds * SHARES * unit_of(size)),
          splits((int)TD_MIN(TD_MAX(lane->multiprocessors / blocks, 1), MAX_SPLITS))
    {
    }

    __host__ __device__ int used_by(int positions) const
    {
        return TD_MIN(TD_DIVIDE_UP(positions, segment), splits);
    }
};

// The staged queries, and after them the newest key and value, lie this many elements apart.
__host__ __device__ constexpr int staged_stride(int size)
{
    return size + CHUNK;
}

inline size_t shared_bytes(int size, int queries)
{
    return (queries + 2) * staged_stride(size) * sizeof(half) +
           SHARES * queries * result_stride(size) * sizeof(float);
}

// The fewest warps for each block with which the blocks fill the device's registers, or its shared
// memory.
inline int warps_for(const td_cuda_lane *lane, int64_t blocks, size_t shared)
{
    constexpr int RESIDENT_WARPS = 16;
    const int fewest = shared > 24 << 10 ? 4 : 2;
    int warps = SHARES;

    while (warps > fewest && blocks * warps > RESIDENT_WARPS * lane->multiprocessors) {
        warps /= 2;
    }
    return warps;
}

// One block's work. Positions count from the start of a unit.
template <typename T>
struct job {
    int queries;
    int size; // of a key: a multiple of 8, like the next
    int value_size;
    int64_t key_stride;
    int64_t value_stride;
    int first;   // the first position that is seen, which is in the first unit
    int settled; // positions that may be read before the wait for the previous kernel
    int stored;  // positions in memory: all, or all but the newest, which is then staged
    int length;
    float scale; // positive, and times log2(e)

    T *out;
    int64_t out_stride;
    int out_size;

    splitting rule;
    float *parts; // [splits that are launched, queries, result_stride]
    unsigned *counter;
};

template <typename T>
struct unit_start {
    const T *keys;
    const T *values;
};

// A lane's part of a unit's keys, or of its values: sixteen bytes of each chunk of some positions.
template <typename T, int SIZE>
struct unit_part {
    static constexpr int TILES = unit_of(SIZE) / 8;
    static constexpr int CHUNKS = SIZE / CHUNK;

    uint4 packets[TILES][CHUNKS] = {};

    // Loads positions [from, to) of the unit. Memory may hold anything at the others, even NaN, so
    // they keep what they had, and get no weight.
    __device__ void load(const T *start, int64_t stride, int size, int from, int to)
    {
        const lane_place lane;
        const uint64_t policy = evict_first();

        start += lane.line * stride + 8 * lane.part;
#pragma unroll
        for (int t = 0; t < TILES; t++, start += 8 * stride) {
            const int position = 8 * t + lane.line;

#pragma unroll
            for (int c = 0; c < CHUNKS; c++) {
                if (position >= from && position < to && c * CHUNK + 8 * lane.part < size) {
                    load_with_policy(packets[t][c], start + c * CHUNK, policy);
                }
            }
        }
    }

    __device__ void take_staged(const T *row, int position)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < TILES * CHUNKS; i++) {
            if (i / CHUNKS * 8 + lane.line == position) {
                packets[i / CHUNKS][i % CHUNKS] =
                    *(const uint4 *)(row + i % CHUNKS * CHUNK + 8 * lane.part);
            }
        }
    }

    // A lane asks for 128 bytes.
    __device__ static void prefetch(const T *start, int64_t stride, int size, int count)
    {
        const int position = threadIdx.x % WARP / (SIZE / 64);
        const int column = threadIdx.x % (SIZE / 64) * 64;

        if (position < count && column < size) {
            ::prefetch(start + position * stride + column);
        }
    }
};

// A share's softmaxes in progress.
//
// The scores are queries times keys, so a lane has those of query `line`. That is also its place in
// the second product's right operand, whose left one is the values, transposed. So no weight moves
// between lanes, and the sums are [columns, queries].
template <typename T, int SIZE>
struct running_softmax {
    using part = unit_part<T, SIZE>;
    using weights = uint32_t[TD_MAX(part::TILES, 2)];

    float best = -FLT_MAX;
    float total = 0;
    float sums[part::CHUNKS][2][4] = {};

    // `query` points at the lane's first packet. Only positions [from, to) get any weight.
    __device__ void weigh(weights &out, const part &keys, const T *query, int from, int to,
                          float scale)
    {
        const lane_place lane;
        float scores[part::TILES][4] = {};
        float top = best;

#pragma unroll
        for (int c = 0; c < part::CHUNKS; c++) {
            const uint4 packet = *(const uint4 *)(query + c * CHUNK);

#pragma unroll
            for (int t = 0; t < part::TILES; t++) {
                multiply_chunk<T>(scores[t], packet, uint4{}, keys.packets[t][c]);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * part::TILES; i++) {
            const int position = i / 2 * 8 + 2 * lane.part + i % 2;
            float &score = scores[i / 2][i % 2];

            score = position >= from && position < to ? __fmul_rn(score, scale) : -INFINITY;
            top = fmaxf(top, score);
        }
        top = warp_max(top, 1, 4);

        const float kept = power_of_two(best - top);
        best = top;
        total = __fmul_rn(total, kept);
#pragma unroll
        for (int t = 0; t < part::TILES; t++) {
            const float low = power_of_two(scores[t][0] - top);
            const float high = power_of_two(scores[t][1] - top);

            total += low + high;
            out[t] = pack<T>(low, high);
        }

        const float factors[] = {__shfl_sync(ALL_LANES, kept, 8 * lane.part),
                                 __shfl_sync(ALL_LANES, kept, 8 * lane.part + 4)};
#pragma unroll
        for (int i = 0; i < 8 * part::CHUNKS; i++) {
            sums[i / 8][i / 4 % 2][i % 4] *= factors[i % 2];
        }
    }

    __device__ void mix(const part &values, const weights &given)
    {
#pragma unroll
        for (int t = 0; t < part::TILES; t += 2) {
#pragma unroll
            for (int i = 0; i < 2 * part::CHUNKS; i++) {
                const auto turned = [&](int tile, int word) {
                    return tile < part::TILES
                               ? transpose_fragment((&values.packets[tile % part::TILES][i / 2]
                                                          .x)[i % 2 * 2 + word])
                               : 0;
                };

                multiply_tile<T>(
                    sums[i / 2][i % 2],
                    make_uint4(turned(t, 0), turned(t, 1), turned(t + 1, 0), turned(t + 1, 1)),
                    given[t], given[t + 1]);
            }
        }
    }

    // Of each eight columns, the even ones come first.
    __device__ void store(float *results, int queries) const
    {
        const lane_place lane;
        const float whole = warp_sum(total, 1, 4);

#pragma unroll
        for (int i = 0; i < 2 * part::CHUNKS; i++) {
            const int query = 2 * lane.part + i % 2;
            const float(&pair)[2][4] = sums[i / 2];

            if (query < queries) {
                *(float4 *)(results + query * result_stride(SIZE) + i / 2 * CHUNK + 4 * lane.line) =
                    make_float4(pair[0][i % 2], pair[0][2 + i % 2], pair[1][i % 2],
                                pair[1][2 + i % 2]);
            }
        }
        if (lane.part == 0 && lane.line < queries) {
            *(float2 *)(results + lane.line * result_stride(SIZE) + SIZE) =
                make_float2(best, whole);
        }
    }
};

// Four columns of a query's result, as shares or splits are merged into it.
struct merged_four {
    float4 sums = {};
    float best = -FLT_MAX;
    float total = 0;

    // Takes up to SHARES results that lie `stride` floats apart.
    template <int SIZE, typename Load>
    __device__ void add(const float *result, int column, int stride, int count, Load load)
    {
        float4 given[SHARES];
        float2 ends[SHARES];
        float top = best;

#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            given[i] = i < count ? load((const float4 *)(result + i * stride + column)) : float4{};
            ends[i] = i < count ? load((const float2 *)(result + i * stride + SIZE))
                                : float2{-FLT_MAX, 0};
            top = fmaxf(top, ends[i].x);
        }

        const float kept = power_of_two(best - top);
        best = top;
        total = __fmul_rn(total, kept);
        sums = each(sums, [&](float sum) { return __fmul_rn(sum, kept); });
#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            const float weight = power_of_two(ends[i].x - top);

            total = fmaf(weight, ends[i].y, total);
            sums = make_float4(fmaf(weight, given[i].x, sums.x), fmaf(weight, given[i].y, sums.y),
                               fmaf(weight, given[i].z, sums.z), fmaf(weight, given[i].w, sums.w));
        }
    }

    template <typename T>
    __device__ void finish(const job<T> &work, int query, int place) const
    {
        const int first = place / 8 * 8 + place / 4 % 2;
        const float factor = total == 0 ? 0 : __fdividef(1, total);

#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (first + 2 * i < work.out_size) {
                work.out[query * work.out_stride + first + 2 * i] = T((&sums.x)[i] * factor);
            }
        }
    }
};

template <typename T, int SIZE>
__device__ inline void merge(const job<T> &work, const float *results, int shares)
{
    const int stride = work.queries * result_stride(SIZE);
    const int splits = work.rule.used_by(work.length);
    const auto for_own_fours = [&](auto visit) {
#pragma unroll 1
        for (int i = 4 * threadIdx.x; i < work.queries * SIZE; i += 4 * blockDim.x) {
            visit(i / SIZE, i % SIZE);
        }
    };

    __syncthreads();
    for_own_fours([&](int query, int column) {
        const int start = query * result_stride(SIZE);
        merged_four four;

        four.add<SIZE>(results + start, column, stride, shares, [](const auto *at) { return *at; });
        if (splits <= 1) {
            four.finish(work, query, column);
            return;
        }

        float *part = work.parts + blockIdx.y * stride + start;
        *(float4 *)(part + column) = four.sums;
        if (column == 0) {
            *(float2 *)(part + SIZE) = make_float2(four.best, four.total);
        }
    });
    if (splits <= 1) {
        return;
    }

    // The counter wraps to zero at the last arrival.
    unsigned earlier = 0;
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "l"(work.counter), "r"(splits - 1)
                     : "memory");
    }
    if (!__syncthreads_or(earlier == splits - 1)) {
        return;
    }
    for_own_fours([&](int query, int column) {
        merged_four four;

#pragma unroll 1
        for (int first = 0; first < splits; first += SHARES) {
            four.add<SIZE>(work.parts + first * stride + query * result_stride(SIZE), column,
                           stride, splits - first, [](const auto *at) { return __ldcg(at); });
        }
        four.finish(work, query, column);
    });
}

// A warp's way through the units of its shares. At the end, `start` is past the context.
template <int SIZE>
struct walk {
    int share;
    int start;

    __device__ walk(const splitting &rule, int first_share)
        : share(first_share),
          start(share < SHARES ? blockIdx.y * rule.segment + share * unit_of(SIZE) : INT_MAX)
    {
    }

    __device__ walk next(const splitting &rule, int length) const
    {
        walk later = *this;

        if (start >= length) {
            return later;
        }
        later.start += SHARES * unit_of(SIZE);
        if ((later.start ^ start) >= rule.segment) {
            later.start += (rule.splits - 1) * rule.segment;
        }
        return later.start < length ? later : walk(rule, share + blockDim.x / WARP);
    }
};

// Split blockIdx.y of a job, which must be one that it uses. `locate(start)` finds a unit. After
// the wait for the previous kernel, the whole block calls `stage(rows)`, which writes the queries
// there with zeros up to SIZE, and after them any newest key and value.
template <typename T, int SIZE, typename Locate, typename Stage>
__device__ inline void attend(const job<T> &work, Locate locate, Stage stage)
{
    using part = unit_part<T, SIZE>;
    extern __shared__ __align__(16) char decode_shared[];
    T *staged = (T *)decode_shared;
    float *results = (float *)(staged + (work.queries + 2) * staged_stride(SIZE));
    const T *newest = staged + work.queries * staged_stride(SIZE);
    const lane_place lane;
    const auto find = [&](walk<SIZE> at) {
        return at.start < work.length ? locate(at.start) : unit_start<T>{};
    };

    // Fetching ahead shortens a step of few rows. In one of many, memory is already busy.
    const auto fetch_ahead = [&](walk<SIZE> at, unit_start<T> unit) {
        if (blockDim.x == SHARES * WARP && at.start < work.settled) {
            part::prefetch(unit.keys, work.key_stride, work.size, work.settled - at.start);
            part::prefetch(unit.values, work.value_stride, work.value_size,
                           work.settled - at.start);
        }
    };
    walk<SIZE> at(work.rule, warp_number());
    walk<SIZE> next = at.next(work.rule, work.length);
    const unit_start<T> first = find(at);
    unit_start<T> unit = find(next);
    part keys;
    part values;

    keys.load(first.keys, work.key_stride, work.size, 0, work.settled - at.start);
    values.load(first.values, work.value_stride, work.value_size, 0, work.settled - at.start);
    fetch_ahead(next, unit);
    wait_for_previous_kernel();
    if (work.settled < work.stored) {
        keys.load(first.keys, work.key_stride, work.size, work.settled - at.start,
                  work.stored - at.start);
        values.load(first.values, work.value_stride, work.value_size, work.settled - at.start,
                    work.stored - at.start);
    }
    stage(staged);
    __syncthreads();

    const T *query =
        staged + min(lane.line, work.queries - 1) * staged_stride(SIZE) + 8 * lane.part;
    running_softmax<T, SIZE> softmax;
    while (at.start < work.length) {
        const walk<SIZE> later = next.next(work.rule, work.length);
        const unit_start<T> later_unit = find(later);
        typename running_softmax<T, SIZE>::weights weights = {};

        if (work.stored < work.length && work.stored - at.start < unit_of(SIZE)) {
            keys.take_staged(newest, work.stored - at.start);
            values.take_staged(newest + staged_stride(SIZE), work.stored - at.start);
        }
        softmax.weigh(weights, keys, query, work.first - at.start, work.length - at.start,
                      work.scale);
        if (next.start < work.stored) {
            keys.load(unit.keys, work.key_stride, work.size, 0, work.stored - next.start);
        }
        softmax.mix(values, weights);
        if (next.start < work.stored) {
            values.load(unit.values, work.value_stride, work.value_size, 0,
                        work.stored - next.start);
        }
        fetch_ahead(later, later_unit);
        if (next.share != at.share) {
            softmax.store(results + at.share * work.queries * result_stride(SIZE), work.queries);
            softmax = {};
        }
        at = next;
        next = later;
        unit = later_unit;
    }
    merge<T, SIZE>(work, results,
                   TD_DIVIDE_UP(work.length - (int)blockIdx.y * work.rule.segment, unit_of(SIZE)));
}

// For `stage`: copies queries that are `stride` elements apart.
template <int SIZE, typename T>
__device__ inline void stage_queries(T *staged, const T *queries, int64_t stride, int count,
                                     int size)
{
    for (int i = 8 * threadIdx.x; i < count * SIZE; i += 8 * blockDim.x) {
        *(uint4 *)(staged + i / SIZE * staged_stride(SIZE) + i % SIZE) =
            i % SIZE < size ? *(const uint4 *)(queries + i / SIZE * stride + i % SIZE) : uint4{};
    }
}

} // namespace decode

#endif
