// Selects from long, dense lines. A block has a chunk of a line, and each round is a launch.
#include "kernels/cuda/order/selection.cuh"

namespace order
{
namespace
{

constexpr int WARPS = OP_THREADS / WARP;

using counter = unsigned long long;

template <typename Bits>
struct selection {
    using Key = key_type<Bits>;
    using range = key_range<Key, counter>;
    static constexpr int ROUNDS = sizeof(Bits);

    // What a chunk has, once the range is final.
    struct finding {
        tally<counter> counts;
        middle_keys<Key> middle;
    };

    lines in;
    results out;
    int stretch_size;
    divisor chunks; // of a line

    counter *bins = nullptr;     // [ROUNDS, lines, BINS]
    range *ranges = nullptr;     // [ROUNDS + 1, lines], at the start of each round
    finding *findings = nullptr; // [lines, chunks]

    __device__ int64_t begin() const
    {
        return (int64_t(blockIdx.x % chunks) * WARPS + threadIdx.x / WARP) * stretch_size;
    }

    __device__ stretch<Bits, false> keys() const
    {
        return {in.start_of<Bits>(blockIdx.x / chunks) + begin(),
                int(TD_MIN(in.size - begin(), stretch_size)), in.rule};
    }

    // Every warp works it out from the round before, and the line's first keeps it for the next.
    __device__ range range_for(int round) const
    {
        const int64_t line = blockIdx.x / chunks;
        const int64_t before = (round - 1) * in.count + line;
        range now = {0, LAST_KEY<Bits>, counter(in.size), counter(wanted_of(in, out))};

        if (round > 0) {
            now = ranges[before];
            if (!now.is_final()) {
                now.narrow(bins + before * BINS);
            }
        }
        if (blockIdx.x % chunks == 0 && threadIdx.x == 0) {
            ranges[before + in.count] = now;
        }
        return now;
    }
};

__global__ void clear_bins(counter *bins)
{
    take_turn();
    bins[thread_index()] = 0;
}

template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS) count_round(selection<Bits> job, int round)
{
    static_assert(OP_THREADS == BINS);
    __shared__ uint32_t bins[BINS];

    bins[threadIdx.x] = 0;
    __syncthreads();
    take_turn();

    const auto range = job.range_for(round);

    if (range.is_final()) {
        return;
    }
    count_in_bins(bins, job.keys(), range);
    __syncthreads();
    if (bins[threadIdx.x]) {
        const int64_t histogram = round * job.in.count + blockIdx.x / job.chunks;

        atomicAdd(&job.bins[histogram * BINS + threadIdx.x], counter(bins[threadIdx.x]));
    }
}

template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS) survey_chunks(selection<Bits> job)
{
    const team warps = whole_block();
    typename selection<Bits>::finding found = {};

    take_turn();

    const auto range = job.range_for(job.ROUNDS);

    if (job.out.medians.data) {
        found.middle = middle_of(job.keys(), range).over(warps);
    } else {
        const tally<uint32_t> own = tally_of(job.keys(), range);

        found.counts = {warps.sum(own.below), warps.sum(own.within)};
    }
    if (threadIdx.x == 0) {
        job.findings[blockIdx.x] = found;
    }
}

template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS) write_wanted(selection<Bits> job)
{
    const team warps = whole_block();
    const unsigned line = blockIdx.x / job.chunks;
    tally<counter> seen = {};

    take_turn();

    const auto range = job.ranges[job.ROUNDS * job.in.count + line];
    const tally<counter> own = job.findings[blockIdx.x].counts;

    if (own.below + own.within == 0) {
        return;
    }
    for (unsigned i = line * job.chunks.value + threadIdx.x; i < blockIdx.x; i += OP_THREADS) {
        seen.below += job.findings[i].counts.below;
        seen.within += job.findings[i].counts.within;
    }
    take_wanted(job.keys(), range, warps, {warps.sum(seen.below), warps.sum(seen.within)},
                [&](counter rank, key_type<Bits> key, int offset) {
                    job.out.template write<Bits>(job.in, line, rank, key, job.begin() + offset);
                });
}

// A block has a line.
template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS) write_medians(selection<Bits> job)
{
    middle_keys<key_type<Bits>> middle;

    take_turn();

    const auto range = job.ranges[job.ROUNDS * job.in.count + blockIdx.x];

    for (unsigned i = threadIdx.x; i < job.chunks.value; i += OP_THREADS) {
        middle.add(job.findings[blockIdx.x * job.chunks.value + i].middle);
    }
    middle = middle.over(whole_block());
    if (threadIdx.x == 0) {
        middle.template write<Bits>(job.in, job.out, blockIdx.x, range);
    }
}

template <typename Bits>
td_status select(td_op_call *call, const lines &in, const results &out, td_error *error)
{
    constexpr int STEP = stretch<Bits, false>::LOADS * WARP;
    const td_cuda_lane *lane = call->cuda;

    // Chunks grow once their blocks fill the GPU, but stay short-lived unless a line has thousands.
    const int64_t line_steps = TD_DIVIDE_UP(in.size, WARPS * STEP);
    const int64_t filling = TD_DIVIDE_UP(in.count * line_steps, 8 * lane->multiprocessors);
    const int64_t steps = TD_MAX(TD_MIN(filling, 8), TD_DIVIDE_UP(line_steps, 4096));
    const unsigned chunks = unsigned(TD_DIVIDE_UP(line_steps, steps));
    const launch_shape each_chunk = {unsigned(in.count * chunks), OP_THREADS};
    selection<Bits> job = {in, out, int(steps * STEP), chunks};
    const int64_t histograms = job.ROUNDS * in.count;

    TD_TRY(call->workspace(call, &job.bins, histograms * BINS * sizeof *job.bins, error));
    TD_TRY(call->workspace(call, &job.ranges, (histograms + in.count) * sizeof *job.ranges, error));
    TD_TRY(call->workspace(call, &job.findings, in.count * chunks * sizeof *job.findings, error));
    launch(lane, clear_bins, {unsigned(histograms), BINS}, job.bins);
    for (int round = 0; round < job.ROUNDS; round++) {
        launch(lane, count_round<Bits>, each_chunk, job, round);
    }
    launch(lane, survey_chunks<Bits>, each_chunk, job);
    if (out.medians.data) {
        launch(lane, write_medians<Bits>, {unsigned(in.count), OP_THREADS}, job);
    } else {
        launch(lane, write_wanted<Bits>, each_chunk, job);
    }
    return TD_OK;
}

} // namespace

td_status select_in_grid(td_op_call *call, const lines &in, const results &out, td_error *error)
{
    td_status status = TD_OK;

    with_bits(in.rule.dtype,
              [&](auto bits) { status = select<decltype(bits)>(call, in, out, error); });
    return status;
}

} // namespace order
