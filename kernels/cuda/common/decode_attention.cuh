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

#include "kernels/cuda/common/decode_merge.cuh"
#include "kernels/cuda/common/decode_softmax.cuh"

namespace decode
{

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
// The whole block calls `stage()` after the wait for the previous kernel. If the job is STAGED,
// that writes the queries to staged_rows, with zeros up to SIZE, and after them any newest key and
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
    const int ahead = min(max(CACHED_SEGMENTS / (gridDim.x * gridDim.y), 1), MOST_AHEAD);
    const auto fetch_ahead = [&](int start) {
        if (start < work.stored) {
            const unit_start<T> wanted = locate(start);
            const int count = min(work.stored - start, unit_of(SIZE));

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
    if (fetches_ahead && threadIdx.x % WARP < ahead + (work.settled == 0)) {
        fetch_ahead(at.start + (threadIdx.x % WARP + (work.settled > 0)) * round);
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
    stage();
    if constexpr (STAGED) {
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
            fetch_ahead(at.start + (ahead + 1) * round);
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
