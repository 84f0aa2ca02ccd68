// Attention for a few queries that share their keys, on tensor cores: the heads of one decode row
// that have the same KV head, in a model's step or in the attention op.
//
// This is bound by reading the keys and values, which go straight into registers, a unit of
// positions at a time. The order of the sums follows from the positions alone:
//
//   - Segments of the context are dealt to the splits in turn. A split has a block.
//   - A split's units are dealt to its shares in turn. A warp takes one share, or several where
//     there are blocks enough to fill the device.
//   - Shares are merged from first to last, and then splits: within a cluster if they are few, and
//     otherwise by the block that ends last.
#ifndef TD_CUDA_DECODE_ATTENTION_CUH
#define TD_CUDA_DECODE_ATTENTION_CUH

#include <cfloat>

#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/common/early.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/warp.cuh"

namespace decode
{

constexpr int SHARES = 8;
constexpr int MAX_QUERIES = 8;
constexpr int MAX_SPLITS = 32;
constexpr int MAX_CLUSTER = 8;

// Units that a warp asks L2 for in advance. That shortens a step of few rows; in one of many,
// memory is already busy.
constexpr int AHEAD = 4;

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

// A segment is one unit for each share, which is what a block's registers hold.
__host__ __device__ constexpr int segment_of(int size)
{
    return SHARES * unit_of(size);
}

// That a multiprocessor has registers for.
__host__ __device__ constexpr int resident_warps(int size)
{
    return size == 64 ? 14 : size == 128 ? 12 : SHARES;
}

// Splits enough for `blocks` of each to occupy the device.
inline int splits_to_fill(const td_cuda_lane *lane, int64_t blocks)
{
    return (int)TD_MIN(TD_MAX(lane->multiprocessors / blocks, 1), MAX_SPLITS);
}

__host__ __device__ inline int splits_used(int size, int splits, int positions)
{
    return TD_MIN(TD_DIVIDE_UP(positions, segment_of(size)), splits);
}

// The staged queries, and after them the newest key and value, lie this many elements apart.
__host__ __device__ constexpr int staged_stride(int size)
{
    return size + CHUNK;
}

template <typename T>
__device__ inline T *staged_rows()
{
    extern __shared__ __align__(16) char decode_shared[];

    return (T *)decode_shared;
}

// What a split sends to the block of its cluster that merges four columns of a query.
struct alignas(16) gathered_four {
    float4 sums;
    float2 ends; // the best score and the total weight
};

// For `blocks` of each split that is launched. Each has the fewest warps with which they all fill
// the device's registers, or its shared memory.
inline launch_shape shape_for(const td_cuda_lane *lane, int size, int queries, int64_t blocks,
                              int splits)
{
    const bool is_cluster = lane->dependent_launch && splits > 1 && splits <= MAX_CLUSTER;
    const size_t shared = (queries + 2) * staged_stride(size) * sizeof(half) +
                          SHARES * queries * result_stride(size) * sizeof(float) +
                          (is_cluster ? 2 * queries * size / 4 * sizeof(gathered_four) : 0);
    const int fewest = shared > 24 << 10 ? 4 : 2;
    int warps = SHARES;

    while (warps > fewest &&
           blocks * splits * warps > resident_warps(size) * lane->multiprocessors) {
        warps /= 2;
    }
    return {dim3(blocks, splits), warps * WARP, shared, dim3(1, is_cluster ? splits : 1)};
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

    const T *query; // unless they are staged
    int64_t query_stride;
    T *out;
    int64_t out_stride;
    int out_size;

    int splits;   // that a long enough context would use
    float *parts; // [queries, splits that are launched, result_stride]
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

    // A bit for each of the lane's scores that is of a position in [from, to).
    __device__ static unsigned mask_of(int from, int to)
    {
        const unsigned below_to = to >= 32 ? ~0u : (1u << max(to, 0)) - 1;

        return (below_to & ~0u << max(from, 0)) >> 2 * lane_place().part;
    }

    // `query(chunk)` gives the lane's packet.
    template <typename Query>
    __device__ void weigh(weights &out, const part &keys, Query query, unsigned mask, float scale)
    {
        const lane_place lane;
        float scores[part::TILES][4] = {};
        float top = best;

#pragma unroll
        for (int c = 0; c < part::CHUNKS; c++) {
            const uint4 packet = query(c);

#pragma unroll
            for (int t = 0; t < part::TILES; t++) {
                multiply_chunk<T>(scores[t], packet, uint4{}, keys.packets[t][c]);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * part::TILES; i++) {
            float &score = scores[i / 2][i % 2];

            score = mask >> (i / 2 * 8 + i % 2) & 1 ? __fmul_rn(score, scale) : -INFINITY;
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

    // Where a lane stores its part of a share's results, which are [queries, SHARES,
    // result_stride]. Of each eight columns, the even ones come first.
    struct place {
        static constexpr int QUERY = SHARES * result_stride(SIZE);

        float *sums;
        float *ends;
        int wanted; // bits for the lane's two queries, and for its ends

        __device__ place(float *results, int queries)
        {
            const lane_place lane;

            sums = worked_out_shared(results + 2 * lane.part * QUERY + 4 * lane.line);
            ends = worked_out_shared(results + lane.line * QUERY + SIZE);
            wanted = worked_out((2 * lane.part < queries) | (2 * lane.part + 1 < queries) << 1 |
                                (lane.part == 0 && lane.line < queries) << 2);
        }
    };

    __device__ void store(const place &to, int share) const
    {
        const float whole = warp_sum(total, 1, 4);

#pragma unroll
        for (int i = 0; i < 2 * part::CHUNKS; i++) {
            const float(&pair)[2][4] = sums[i / 2];

            if (to.wanted >> i % 2 & 1) {
                *(float4 *)(to.sums + share * result_stride(SIZE) + i % 2 * place::QUERY +
                            i / 2 * CHUNK) = make_float4(pair[0][i % 2], pair[0][2 + i % 2],
                                                         pair[1][i % 2], pair[1][2 + i % 2]);
            }
        }
        if (to.wanted & 4) {
            *(float2 *)(to.ends + share * result_stride(SIZE)) = make_float2(best, whole);
        }
    }
};

// Four columns of a query's result, as shares or splits are merged into it.
struct merged_four {
    float4 sums = {};
    float best = -FLT_MAX;
    float total = 0;

    // Takes up to SHARES results that lie `stride` floats apart.
    template <typename Load>
    __device__ void add(const float *first_sums, const float *first_ends, int stride, int count,
                        Load load)
    {
        float4 given[SHARES];
        float2 ends[SHARES];
        float top = best;

#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            given[i] = i < count ? load((const float4 *)(first_sums + i * stride)) : float4{};
            ends[i] =
                i < count ? load((const float2 *)(first_ends + i * stride)) : float2{-FLT_MAX, 0};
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

    // `out` is the first of the columns, which are two apart, and `left` more follow it.
    template <typename T>
    __device__ void finish(T *out, int left) const
    {
        const float factor = total == 0 ? 0 : __fdividef(1, total);

#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (2 * i <= left) {
                out[2 * i] = T((&sums.x)[i] * factor);
            }
        }
    }
};

__device__ inline bool is_in_cluster()
{
#if __CUDA_ARCH__ >= 900
    return gridDim.y > 1 && gridDim.y <= MAX_CLUSTER;
#else
    return false;
#endif
}

// Merges a block's shares, and then the splits. Four columns of a query are an item.
template <typename T, int SIZE>
class merger
{
    static constexpr int FOURS = SIZE / 4;
    static constexpr int SENT_BYTES = sizeof(float4) + sizeof(float2);
    static constexpr int STRIDE = result_stride(SIZE);

    struct place {
        T *out;
        int left;
    };

    const job<T> &work;
    float *const results; // [queries, SHARES, STRIDE]
    const int items;
    const int splits;
    const int shift;   // the first 2^shift splits of a cluster share the items out
    place first_place; // of the first item that the thread finishes

    // The items that a block finishes are numbered from 0.
    __device__ place place_of(unsigned own) const
    {
        const unsigned item = (own << shift) + (shift > 0 ? blockIdx.y : 0);
        const int column = item % FOURS / 2 * 8 + item % 2;

        return {work.out + item / FOURS * work.out_stride + column, work.out_size - 1 - column};
    }

    __device__ void finish(const merged_four &four, unsigned own) const
    {
        if (own == threadIdx.x) {
            four.finish(first_place.out, first_place.left);
        } else {
            four.finish(place_of(own).out, place_of(own).left);
        }
    }

    __device__ merged_four of_shares(unsigned item) const
    {
        const float *result = results + item / FOURS * SHARES * STRIDE;
        merged_four four;

        four.add(result + item % FOURS * 4, result + SIZE, STRIDE, SHARES,
                 [](const auto *at) { return *at; });
        return four;
    }

    __device__ static barrier &arrived()
    {
        __shared__ barrier one;

        return one;
    }

    __device__ void across_cluster() const
    {
#if __CUDA_ARCH__ >= 900
        gathered_four *gathered =
            (gathered_four *)(results + items / FOURS * SHARES * STRIDE); // [own items, splits]

#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            const merged_four four = of_shares(item);
            const int owner = item & ((1 << shift) - 1);
            gathered_four &to = gathered[(item >> shift) * splits + blockIdx.y];

            arrived().send(owner, &to.sums, four.sums);
            arrived().send(owner, &to.ends, make_float2(four.best, four.total));
        }
#pragma unroll 1
        for (unsigned own = threadIdx.x; own < items >> shift && blockIdx.y >> shift == 0;
             own += blockDim.x) {
            const gathered_four &first = gathered[own * splits];
            merged_four four;

            arrived().wait();
            four.add(&first.sums.x, &first.ends.x, sizeof first / sizeof(float), splits,
                     [](const auto *at) { return *at; });
            finish(four, own);
        }
#endif
    }

    __device__ void through_memory() const
    {
#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            const merged_four four = of_shares(item);
            float *part = work.parts + (item / FOURS * gridDim.y + blockIdx.y) * STRIDE;

            *(float4 *)(part + item % FOURS * 4) = four.sums;
            if (item % FOURS == 0) {
                *(float2 *)(part + SIZE) = make_float2(four.best, four.total);
            }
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
#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            merged_four four;

#pragma unroll 1
            for (int first = 0; first < splits; first += SHARES) {
                const float *part = work.parts + (item / FOURS * gridDim.y + first) * STRIDE;

                four.add(part + item % FOURS * 4, part + SIZE, STRIDE, splits - first,
                         [](const auto *at) { return __ldcg(at); });
            }
            finish(four, item);
        }
    }

  public:
    // The whole block makes it, and then calls `meet_cluster`, both before the wait.
    __device__ merger(const job<T> &given, float *shared)
        : work(given), results(worked_out_shared(shared)), items(worked_out(given.queries * FOURS)),
          splits(splits_used(SIZE, given.splits, given.length)),
          shift(worked_out(is_in_cluster() ? (splits >= 2) + (splits >= 4) + (splits >= 8) : 0))
    {
        const place first = place_of(threadIdx.x);

        first_place = {worked_out(first.out), worked_out(first.left)};
#if __CUDA_ARCH__ >= 900
        if (shift > 0) {
            if (threadIdx.x == 0) {
                arrived().init(1);
                arrived().expect((items >> shift) * splits * SENT_BYTES);
                barrier::publish();
            }
            open_to_cluster();
        }
#endif
    }

    __device__ void meet_cluster() const
    {
#if __CUDA_ARCH__ >= 900
        if (shift > 0) {
            wait_for_cluster();
        }
#endif
    }

    __device__ void run() const
    {
        __syncthreads();
        if (splits <= 1) {
#pragma unroll 1
            for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
                finish(of_shares(item), item);
            }
        } else if (shift > 0) {
            across_cluster();
        } else {
            through_memory();
        }
    }
};

// A warp's way through the units of its shares. At the end, `start` is past the context.
template <int SIZE>
struct walk {
    int share;
    int start;

    __device__ explicit walk(int first_share)
        : share(first_share),
          start(share < SHARES ? blockIdx.y * segment_of(SIZE) + share * unit_of(SIZE) : INT_MAX)
    {
    }

    __device__ walk next(int splits, int length) const
    {
        walk later = *this;

        if (start >= length) {
            return later;
        }
        later.start += splits * segment_of(SIZE);
        return later.start < length ? later : walk(share + blockDim.x / WARP);
    }
};

// Split blockIdx.y of a job, which must be one that it uses. `locate(start)` finds a unit.
//
// If the job is STAGED, the whole block calls `stage()` after the wait for the previous kernel.
// That writes the queries to staged_rows, with zeros up to SIZE, and after them any newest key and
// value.
template <typename T, int SIZE, bool STAGED, typename Locate, typename Stage>
__device__ inline void attend(const job<T> &work, Locate locate, Stage stage)
{
    using part = unit_part<T, SIZE>;
    T *staged = staged_rows<T>();
    float *results = (float *)(staged + (work.queries + 2) * staged_stride(SIZE));
    const lane_place lane;
    const auto find = [&](walk<SIZE> at) {
        return at.start < work.length ? locate(at.start) : unit_start<T>{};
    };

    const merger<T, SIZE> merge(work, results);
    const int round = work.splits * segment_of(SIZE);
    const bool fetches_ahead = blockDim.x == SHARES * WARP && work.key_stride == work.size &&
                               work.value_stride == work.value_size;
    const auto fetch_ahead = [&](int start) {
        if (start < work.settled) {
            const unit_start<T> wanted = locate(start);
            const int count = min(work.settled - start, unit_of(SIZE));

            prefetch_run(wanted.keys, count * work.size * sizeof(T));
            prefetch_run(wanted.values, count * work.value_size * sizeof(T));
        }
    };
    walk<SIZE> at(warp_number());
    walk<SIZE> next = at.next(work.splits, work.length);
    const unit_start<T> first = find(at);
    unit_start<T> unit = find(next);
    part keys;
    part values;

    keys.load(first.keys, work.key_stride, work.size, 0, work.settled - at.start);
    values.load(first.values, work.value_stride, work.value_size, 0, work.settled - at.start);
    if (fetches_ahead && threadIdx.x % WARP < AHEAD) {
        fetch_ahead(at.start + (threadIdx.x % WARP + 1) * round);
    }

    using softmax_type = running_softmax<T, SIZE>;
    const typename softmax_type::place place(results, work.queries);
    const int own_query = min(lane.line, work.queries - 1);
    const T *query =
        STAGED ? worked_out_shared(staged + own_query * staged_stride(SIZE) + 8 * lane.part)
               : worked_out(work.query + own_query * work.query_stride + 8 * lane.part);
    const int query_columns = STAGED ? SIZE : worked_out(work.size - 8 * lane.part);
    const auto query_chunk = [&](int chunk) {
        return chunk * CHUNK < query_columns ? *(const uint4 *)(query + chunk * CHUNK) : uint4{};
    };
    const bool is_late = work.settled < work.stored && work.settled - at.start < unit_of(SIZE);
    unsigned mask =
        worked_out(softmax_type::mask_of(work.first - at.start, work.length - at.start));
    softmax_type softmax;

    // Shares that have no unit.
    for (walk<SIZE> idle = at; idle.share < SHARES;
         idle = walk<SIZE>(idle.share + blockDim.x / WARP)) {
        if (idle.start >= work.length) {
            softmax.store(place, idle.share);
        }
    }
    merge.meet_cluster();
    wait_after_working_out();
    if (is_late) {
        keys.load(first.keys, work.key_stride, work.size, work.settled - at.start,
                  work.stored - at.start);
        values.load(first.values, work.value_stride, work.value_size, work.settled - at.start,
                    work.stored - at.start);
    }
    if constexpr (STAGED) {
        stage();
        __syncthreads();
    }
    while (at.start < work.length) {
        typename softmax_type::weights weights = {};

        if (STAGED && work.stored < work.length && work.stored - at.start < unit_of(SIZE)) {
            const T *newest = staged + work.queries * staged_stride(SIZE);

            keys.take_staged(newest, work.stored - at.start);
            values.take_staged(newest + staged_stride(SIZE), work.stored - at.start);
        }
        softmax.weigh(weights, keys, query_chunk, mask, work.scale);
        if (next.start >= work.length) {
            softmax.mix(values, weights);
            softmax.store(place, at.share);
            break;
        }

        // Keys are loaded as soon as their registers are free, and then values.
        const walk<SIZE> later = next.next(work.splits, work.length);
        keys.load(unit.keys, work.key_stride, work.size, 0, work.stored - next.start);
        softmax.mix(values, weights);
        values.load(unit.values, work.value_stride, work.value_size, 0, work.stored - next.start);
        unit = find(later);
        if (fetches_ahead && threadIdx.x % WARP == 0) {
            fetch_ahead(at.start + (AHEAD + 1) * round);
        }
        if (next.share != at.share) {
            softmax.store(place, at.share);
            softmax = {};
        }
        at = next;
        next = later;
        mask = softmax_type::mask_of(0, work.length - at.start);
    }
    merge.run();
}

} // namespace decode

#endif
