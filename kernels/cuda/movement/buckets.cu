// An atomic in global memory for each index takes as long as all the rest of a scatter. So one
// launch sorts the indices into buckets of entries, and in the next each block settles a bucket in
// shared memory.
#include "kernels/cuda/movement/buckets.cuh"

#include <cub/block/block_scan.cuh>

namespace
{

constexpr int FEWEST_INDICES = 100000;
constexpr int THREADS = 512;
constexpr int DEPTH = 8;
constexpr int SEGMENT = DEPTH * THREADS; // indices that are sorted together
constexpr int BOUNDS_PER_THREAD = 4;
constexpr int BOUNDS = BOUNDS_PER_THREAD * THREADS; // there are fewer buckets than this
constexpr int LEAST_BUCKET_LOG = 11;
constexpr int MOST_BUCKET_LOG = 14;

using block_scan = cub::BlockScan<unsigned, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;

// A claim is an entry's place in its bucket, times SEGMENT, plus the index's place in its segment.
struct sorted_claims {
    unsigned *claims; // [segments, SEGMENT]
    uint16_t *bounds; // [segments, buckets + 1]: where each bucket's claims begin
    unsigned segments;
    unsigned buckets;
    int bucket_log;
};

// A place of this lane's own among those that are counted. Indices that come in order would all
// wait for one counter, so a warp that agrees takes its places at once.
__device__ inline unsigned take_place(unsigned *counts, unsigned bucket)
{
    const unsigned lane = threadIdx.x % WARP;

    if (__any_sync(ALL_LANES, bucket != __shfl_sync(ALL_LANES, bucket, 0))) {
        return atomicAdd(&counts[bucket], 1);
    }
    return __shfl_sync(ALL_LANES, lane == 0 ? atomicAdd(&counts[bucket], WARP) : 0, 0) + lane;
}

// A block takes a segment. What is no good index goes to a bucket beyond the last.
__global__ void __launch_bounds__(THREADS)
    sort_claims(sorted_claims sorted, index_list indices, lookahead ahead)
{
    __shared__ block_scan::TempStorage scan_room;
    __shared__ unsigned bounds[BOUNDS];
    __shared__ unsigned claims[SEGMENT];
    const unsigned first = blockIdx.x * SEGMENT + threadIdx.x;
    const unsigned count = unsigned(indices.count);
    unsigned *own_bounds = bounds + threadIdx.x * BOUNDS_PER_THREAD;
    unsigned counts[BOUNDS_PER_THREAD];
    int64_t read[DEPTH];
    unsigned entries[DEPTH];
    unsigned places[DEPTH];

    ahead.ask_early(indices.data);
#pragma unroll
    for (int i = 0; i < BOUNDS_PER_THREAD; i++) {
        own_bounds[i] = 0;
    }
    __syncthreads();
    take_turn();
#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        read[u] = indices.at(min(first + u * THREADS, count - 1));
    }
#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        const bool claims_one = indices.is_good(read[u]) && first + u * THREADS < count;

        if (!indices.is_good(read[u])) {
            indices.report(read[u]);
        }
        entries[u] =
            claims_one ? indices.entry_of<unsigned>(read[u]) : sorted.buckets << sorted.bucket_log;
        places[u] = take_place(bounds, entries[u] >> sorted.bucket_log);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < BOUNDS_PER_THREAD; i++) {
        counts[i] = own_bounds[i];
    }
    block_scan(scan_room).ExclusiveSum(counts, counts);
#pragma unroll
    for (int i = 0; i < BOUNDS_PER_THREAD; i++) {
        own_bounds[i] = counts[i];
    }
    __syncthreads();
    for (unsigned bucket = threadIdx.x; bucket <= sorted.buckets; bucket += THREADS) {
        sorted.bounds[blockIdx.x * (sorted.buckets + 1) + bucket] = uint16_t(bounds[bucket]);
    }
#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        const unsigned within = entries[u] & ((1 << sorted.bucket_log) - 1);

        claims[bounds[entries[u] >> sorted.bucket_log] + places[u]] =
            within * SEGMENT + u * THREADS + threadIdx.x;
    }
    __syncthreads();
#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        sorted.claims[first + u * THREADS] = claims[u * THREADS + threadIdx.x];
    }
}

// For each segment of a batch.
struct claim_numbers {
    unsigned firsts[THREADS];  // the number of its first claim
    unsigned origins[THREADS]; // where its claim 0 would be
};

// Takes the kernel's turn, and leaves 1 + the number of the last index that names each entry of
// this block's bucket, or 0. It numbers the claims of a batch of segments, so that threads share
// them evenly wherever they are.
__device__ inline void settle_claims(uint4 *packets, const sorted_claims &sorted)
{
    __shared__ block_scan::TempStorage scan_room;
    const unsigned packet_count = 1 << (sorted.bucket_log - 2);
    auto &[firsts, origins] = *reinterpret_cast<claim_numbers *>(packets + packet_count);

    for (unsigned i = threadIdx.x; i < packet_count; i += THREADS) {
        packets[i] = {};
    }
    take_turn();
    for (unsigned batch = 0; batch < sorted.segments; batch += THREADS) {
        const unsigned segment = batch + threadIdx.x;
        const uint16_t *bounds = sorted.bounds + segment * (sorted.buckets + 1) + blockIdx.x;
        const unsigned begin = segment < sorted.segments ? bounds[0] : 0;
        const unsigned end = segment < sorted.segments ? bounds[1] : 0;
        unsigned first, total;

        block_scan(scan_room).ExclusiveSum(end - begin, first, total);
        firsts[threadIdx.x] = first;
        origins[threadIdx.x] = segment * SEGMENT + begin - first;
        __syncthreads();
        for (unsigned start = threadIdx.x; start < total; start += INDICES_IN_FLIGHT * THREADS) {
            unsigned places[INDICES_IN_FLIGHT];
            unsigned claims[INDICES_IN_FLIGHT];

            // Beyond the end, a thread makes its first claim again.
#pragma unroll
            for (int u = 0; u < INDICES_IN_FLIGHT; u++) {
                const unsigned number = start + u * THREADS < total ? start + u * THREADS : start;
                unsigned owner = 0;

#pragma unroll
                for (int step = THREADS / 2; step > 0; step /= 2) {
                    owner += number >= firsts[owner + step] ? step : 0;
                }
                places[u] = origins[owner] + number;
                claims[u] = sorted.claims[places[u]];
            }
#pragma unroll
            for (int u = 0; u < INDICES_IN_FLIGHT; u++) {
                atomicMax(reinterpret_cast<unsigned *>(packets) + claims[u] / SEGMENT,
                          places[u] / SEGMENT * SEGMENT + claims[u] % SEGMENT + 1);
            }
        }
        __syncthreads();
    }
}

// A block fills a bucket of the output.
template <typename Unit>
__global__ void __launch_bounds__(THREADS, 3)
    fill_buckets(Unit *out, const Unit *x, const Unit *values, unsigned size, sorted_claims sorted,
                 bool asks_early, lookahead ahead)
{
    extern __shared__ uint4 packets[];
    const unsigned first = blockIdx.x << sorted.bucket_log;
    const unsigned count = min(size - first, 1u << sorted.bucket_log);

    ahead.ask_early(values);
    if (asks_early && threadIdx.x == 0 && count * sizeof(Unit) >= 16) {
        prefetch_run(x + first, count * sizeof(Unit) / 16 * 16);
    }
    settle_claims(packets, sorted);
    for (unsigned start = threadIdx.x; start < count; start += DEPTH * THREADS) {
        Unit units[DEPTH];

#pragma unroll
        for (int u = 0; u < DEPTH; u++) {
            const unsigned i = min(start + u * THREADS, count - 1);
            const unsigned winner = reinterpret_cast<const unsigned *>(packets)[i];

            units[u] = *(winner ? values + (winner - 1) : x + (first + i));
        }
#pragma unroll
        for (int u = 0; u < DEPTH; u++) {
            if (start + u * THREADS < count) {
                out[first + start + u * THREADS] = units[u];
            }
        }
    }
}

} // namespace

bool suits_buckets(const copy_extent &extent, const index_list &indices)
{
    return extent.count == indices.size && extent.unit_size <= 8 &&
           indices.count >= FEWEST_INDICES && indices.count <= 2 * indices.size &&
           indices.size <= (BOUNDS - 1) << MOST_BUCKET_LOG;
}

td_status scatter_by_buckets(td_op_call *call, const copy_extent &extent, const index_list &indices,
                             td_error *error)
{
    const int64_t enough = TD_MIN(6 * call->cuda->multiprocessors, BOUNDS / 2);
    sorted_claims sorted = {};

    // Large buckets keep the claims of one together, while there are enough to fill the device.
    sorted.bucket_log = LEAST_BUCKET_LOG;
    while (sorted.bucket_log < MOST_BUCKET_LOG && indices.size >> sorted.bucket_log >= enough) {
        sorted.bucket_log++;
    }
    sorted.buckets = unsigned(TD_DIVIDE_UP(indices.size, 1 << sorted.bucket_log));
    sorted.segments = unsigned(TD_DIVIDE_UP(indices.count, SEGMENT));
    TD_TRY(
        call->workspace(call, &sorted.claims, sorted.segments * sizeof(unsigned[SEGMENT]), error));
    TD_TRY(call->workspace(call, &sorted.bounds,
                           sorted.segments * (sorted.buckets + 1) * sizeof(uint16_t), error));
    launch(call->cuda, sort_claims, {sorted.segments, THREADS}, sorted, indices,
           lookahead(indices.count * indices.width / 16, sorted.segments));
    with_size(extent.unit_size, [&](auto unit) {
        using Unit = decltype(unit);

        if constexpr (sizeof(Unit) <= 8) {
            const size_t shared_bytes =
                (sizeof(unsigned) << sorted.bucket_log) + sizeof(claim_numbers);

            launch(call->cuda, fill_buckets<Unit>, {sorted.buckets, THREADS, shared_bytes},
                   static_cast<Unit *>(extent.out), static_cast<const Unit *>(call->inputs[0].data),
                   static_cast<const Unit *>(call->inputs[2].data), unsigned(indices.size), sorted,
                   pays_to_ask_early(indices.size * sizeof(Unit)),
                   lookahead(indices.count * sizeof(Unit) / 16, sorted.buckets));
        }
    });
    return TD_OK;
}
