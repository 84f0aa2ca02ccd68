// Sorts long lines digit by digit, from the lowest up. A block has a tile of a line. A pass counts
// each tile's digits, sums the counts along the line, and moves each value to where they say.
//
// CUB's radix sort takes either one dense line, or a single block for each of several. Here no
// block waits for another, so each is soon gone and makes room for a model's kernels.
#include "kernels/cuda/common/early.cuh"
#include "kernels/cuda/order/ranking.cuh"
#include "kernels/cuda/order/staging.cuh"

namespace order
{
namespace
{

constexpr int THREADS = BINS;
constexpr int WARPS = THREADS / WARP;

// The values of a thread. Small tiles spread a small job over the GPU.
constexpr int FEW_ROWS = 4;
constexpr int MANY_ROWS = 16;

// Up to so many tiles in a line, a block sums their counts itself.
constexpr int FEW_TILES = 16;

// Lines are sorted in batches of about this many values, which bounds the workspace.
constexpr int64_t BATCH_VALUES = 1 << 24;

using bit_set = unsigned long long;

struct pass {
    int shift;   // of its digit
    int earlier; // passes that were not skipped
    bool is_needed;
    bool is_last;
};

// The bits that are set in some key, and those that are clear in some. Where the first pass gathers
// them, a later digit that is the same in all keys takes no pass, as in integers that are small.
struct seen_bits {
    bit_set set;
    bit_set clear;
};

__device__ inline pass pass_for(int digit, int digits, const seen_bits *seen)
{
    pass found = {digit * DIGIT_BITS, digit, true, digit == digits - 1};

    if (seen) {
        const uint64_t varying = (seen->set & seen->clear) | 1;

        for (int i = 0; i < digit; i++) {
            found.earlier -= uint8_t(varying >> i * DIGIT_BITS) == 0;
        }
        found.is_needed = uint8_t(varying >> found.shift) != 0;
        found.is_last = varying >> found.shift < BINS;
    }
    return found;
}

// [lines, tiles + 1, BINS]. Summing leaves for each tile the counts of all that are before it.
template <typename Index>
struct digit_counts {
    Index *counts;
    divisor tiles;

    __host__ __device__ bool are_summed() const
    {
        return tiles.value > FEW_TILES;
    }

    __device__ Index *of(int line, int tile) const
    {
        return counts + (int64_t(line) * (tiles.value + 1) + tile) * BINS;
    }

    // Where the tile's first value with this thread's digit goes.
    __device__ Index first_rank(int line, int tile) const
    {
        const Index *own = of(line, 0) + threadIdx.x;
        Index before = 0;
        Index all = 0;

        if (are_summed()) {
            before = own[int64_t(tile) * BINS];
            all = own[int64_t(tiles.value) * BINS];
        } else {
            Index loaded[FEW_TILES];

#pragma unroll
            for (int i = 0; i < FEW_TILES; i++) {
                loaded[i] = i < int(tiles.value) ? own[i * BINS] : 0;
            }
#pragma unroll
            for (int i = 0; i < FEW_TILES; i++) {
                before += i < tile ? loaded[i] : 0;
                all += loaded[i];
            }
        }
        return whole_block().sum_of_earlier_threads(all) + before;
    }
};

// `Index` holds a place in a line.
template <typename Bits, typename Index>
struct batch {
    lines in;
    results out;
    int64_t first_line;
    divisor line_count;
    digit_counts<Index> counts;
    seen_bits *seen;

    // Passes go from one to the other and back. There are no places unless the results have them.
    Bits *values[2];
    Index *places[2];
};

// A warp has ROWS neighbouring rows of a tile, and neighbouring blocks read neighbouring memory.
template <int ROWS>
struct tile {
    static constexpr int SIZE = ROWS * THREADS;

    int line; // in the batch
    int number;
    int64_t begin;
    int size;
    int offset = threadIdx.x / WARP * ROWS * WARP + lane_number(); // of this thread's first value

    template <typename Batch>
    __device__ explicit tile(const Batch &job)
        : line(job.in.is_dense() ? blockIdx.x / job.counts.tiles : blockIdx.x % job.line_count),
          number(job.in.is_dense() ? blockIdx.x % job.counts.tiles : blockIdx.x / job.line_count),
          begin(int64_t(number) * SIZE), size(int(TD_MIN(job.in.size - begin, SIZE)))
    {
    }

    __device__ bool has(int row) const
    {
        return row * WARP < size - offset;
    }

    template <typename T>
    __device__ void load(T (&values)[ROWS], const T *line_start, int64_t stride) const
    {
        const T *own = line_start + (begin + offset) * stride;

        if (stride == 1 && size == SIZE) {
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                values[row] = own[row * WARP];
            }
        } else {
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                values[row] = has(row) ? own[row * WARP * stride] : 0;
            }
        }
    }

    template <typename Bits, typename Index>
    __device__ void load_values(Bits (&bits)[ROWS], const batch<Bits, Index> &job,
                                int earlier) const
    {
        const lines &in = job.in;

        load<Bits>(bits,
                   earlier ? job.values[(earlier - 1) % 2] + line * in.size
                           : in.start_of<Bits>(job.first_line + line),
                   earlier ? 1 : in.inner.value);
    }

    template <typename Bits, typename Index>
    __device__ void load_places(Index (&places)[ROWS], const batch<Bits, Index> &job,
                                int earlier) const
    {
        if (earlier) {
            load<Index>(places, job.places[(earlier - 1) % 2] + line * job.in.size, 1);
        } else {
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                places[row] = Index(begin) + offset + row * WARP;
            }
        }
    }
};

template <typename Bits>
__device__ inline unsigned digit_of(Bits bits, const key_rule &rule, const pass &now)
{
    return uint8_t(rule.key_of(bits) >> now.shift);
}

// ---- Counting ----

__global__ void clear_seen(seen_bits *seen)
{
    take_turn();
    *seen = {};
}

__device__ inline void gather_bits(bit_set *all, bit_set own)
{
    own = set_bits_of_lanes(own);
    if (lane_number() == 0) {
        atomicOr(all, own);
    }
}

template <typename Bits, typename Index, int ROWS>
__global__ void __launch_bounds__(THREADS)
    count_digits(const __grid_constant__ batch<Bits, Index> job, int digit)
{
    __shared__ uint32_t bins[BINS];
    __shared__ seen_bits seen;
    const tile<ROWS> own(job);
    const bool gathers = sizeof(Bits) >= 4 && job.seen && digit == 0;
    Bits bits[ROWS];

    bins[threadIdx.x] = 0;
    if (threadIdx.x == 0) {
        seen = {};
    }
    __syncthreads();
    take_turn();

    const pass now = pass_for(digit, sizeof(Bits), digit ? job.seen : nullptr);

    if (!now.is_needed) {
        return;
    }
    own.load_values(bits, job, now.earlier);
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const unsigned bin = digit_of(bits[row], job.in.rule, now);

        if (own.has(row)) {
            atomicAdd(&bins[bin], 1);
        }
    }
    if (gathers) {
        key_type<Bits> set = 0;
        key_type<Bits> clear = 0;

#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            if (own.has(row)) {
                set |= job.in.rule.key_of(bits[row]);
                clear |= ~job.in.rule.key_of(bits[row]);
            }
        }
        gather_bits(&seen.set, set);
        gather_bits(&seen.clear, clear);
    }
    __syncthreads();
    job.counts.of(own.line, own.number)[threadIdx.x] = bins[threadIdx.x];
    if (gathers && threadIdx.x == 0) {
        atomicOr(&job.seen->set, seen.set);
        atomicOr(&job.seen->clear, seen.clear);
    }
}

// A block sums the counts of SUMMED digits. Each such group of its threads has a run of tiles.
constexpr int SUMMED = 8;

template <typename Index, int LOADS>
__global__ void __launch_bounds__(1024, 1)
    sum_counts(digit_counts<Index> all, int run, int digit, const seen_bits *seen)
{
    __shared__ Index warp_sums[WARP][SUMMED];
    const int warp = threadIdx.x / WARP;
    const int column = threadIdx.x % SUMMED;
    const int begin = threadIdx.x / SUMMED * run;
    const int written = min(run, int(all.tiles.value) + 1 - begin);
    const int read = min(run, int(all.tiles.value) - begin);
    Index *counts = all.of(blockIdx.y, begin) + blockIdx.x * SUMMED + column;
    Index loaded[LOADS];
    Index own = 0;
    const auto load = [&](int first) {
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            loaded[i] = first + i < read ? (counts + first * BINS)[i * BINS] : 0;
        }
    };

    take_turn();
    if (!pass_for(digit, 0, seen).is_needed) {
        return;
    }
#pragma unroll 1
    for (int first = 0; first < run; first += LOADS) {
        load(first);
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            own += loaded[i];
        }
    }

    Index sum = running_sum(own, SUMMED);

    if (lane_number() >= WARP - SUMMED) {
        warp_sums[warp][column] = sum;
    }
    __syncthreads();
    sum -= own;
#pragma unroll 8
    for (int i = 0; i < int(blockDim.x / WARP); i++) {
        sum += i < warp ? warp_sums[i][column] : 0;
    }
#pragma unroll 1
    for (int first = 0; first < run; first += LOADS) {
        if (run > LOADS) {
            load(first);
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            if (first + i < written) {
                (counts + first * BINS)[i * BINS] = sum;
            }
            sum += loaded[i];
        }
    }
}

// ---- Moving ----

// A tile is sorted in shared memory first, so that values with one digit leave together.
template <typename Bits, typename Index, int ROWS>
struct sorted_tile {
    uint16_t counts[WARPS][BINS];
    Index ranks[BINS]; // by digit: a value's rank in the line, less its slot here
    Bits values[ROWS * THREADS];
    Index places[ROWS * THREADS]; // which has no memory unless the results have places

    // Turns each count into the slot of the first value that it counted. A thread has a digit.
    __device__ void lay_out(Index first_rank)
    {
        uint32_t starts[WARPS];
        uint32_t all = 0;

#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            starts[warp] = all;
            all += counts[warp][threadIdx.x];
        }

        const uint32_t start = whole_block().sum_of_earlier_threads(all);

#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            counts[warp][threadIdx.x] = uint16_t(start + starts[warp]);
        }
        ranks[threadIdx.x] = first_rank - start;
    }

    template <typename Write>
    __device__ void for_each(int size, const key_rule &rule, const pass &now, Write write) const
    {
        const auto visit = [&](int slot) {
            write(Index(ranks[digit_of(values[slot], rule, now)] + slot), slot);
        };

        if (size == ROWS * THREADS) {
#pragma unroll 1
            for (int first = threadIdx.x; first < ROWS * THREADS; first += 4 * THREADS) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    visit(first + i * THREADS);
                }
            }
        } else {
#pragma unroll 1
            for (int slot = threadIdx.x; slot < size; slot += THREADS) {
                visit(slot);
            }
        }
    }
};

// Three blocks on a multiprocessor sort as fast as four. Each lives less long, and so a model's
// kernels, whose stream has the higher priority, wait less for its place.
template <typename Bits, typename Index, int ROWS>
__global__ void __launch_bounds__(THREADS, ROWS == MANY_ROWS ? 3 : 4)
    move_values(const __grid_constant__ batch<Bits, Index> job, int digit)
{
    auto &sorted = *staged<sorted_tile<Bits, Index, ROWS>>();
    uint16_t *warp_counts = sorted.counts[threadIdx.x / WARP];
    const tile<ROWS> own(job);
    const bool has_values = __any_sync(ALL_LANES, own.has(0));
    const int64_t in_batch = own.line * job.in.size;
    const results &out = job.out;
    Bits bits[ROWS];
    ticket tickets[ROWS];
    Index places[ROWS];

    reinterpret_cast<uint4 *>(warp_counts)[lane_number()] = {};
    take_turn();

    const pass now = pass_for(digit, sizeof(Bits), job.seen);

    if (!now.is_needed) {
        return;
    }
    own.load_values(bits, job, now.earlier);
    if (out.places) {
        own.load_places(places, job, now.earlier);
    }

    const Index first_rank = job.counts.first_rank(own.line, own.number);

    if (has_values) {
        // What lies past the line's end takes the last digit, and so stays at the end.
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const unsigned past_end = own.has(row) ? 0 : BINS - 1;

            tickets[row].draw(warp_counts, digit_of(bits[row], job.in.rule, now) | past_end);
        }
    }
    __syncthreads();
    sorted.lay_out(first_rank);
    __syncthreads();
    if (has_values) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const int slot = tickets[row].slot(warp_counts);

            sorted.values[slot] = bits[row];
            if (out.places) {
                sorted.places[slot] = places[row];
            }
        }
    }
    __syncthreads();

    if (now.is_last) {
        const int64_t line = job.first_line + own.line;
        const int64_t line_start = out.index_of(line, 0);

        sorted.for_each(own.size, job.in.rule, now, [&](Index rank, int slot) {
            const int64_t to = line_start + rank * out.inner.value;

            if (out.values && rank < Index(out.size)) {
                static_cast<Bits *>(out.values)[to] = sorted.values[slot];
            }
            if (out.places && rank < Index(out.size)) {
                out.places[to] = job.in.origin_of(line, sorted.places[slot]);
            }
        });
    } else {
        Bits *to_values = worked_out(job.values[now.earlier % 2] + in_batch);
        Index *to_places = worked_out(job.places[now.earlier % 2] + in_batch);

        sorted.for_each(own.size, job.in.rule, now, [&](Index rank, int slot) {
            to_values[rank] = sorted.values[slot];
            if (out.places) {
                to_places[rank] = sorted.places[slot];
            }
        });
    }
}

// ---- Launching ----

template <typename Bits, typename Index, int ROWS>
void sort_batch(const td_cuda_lane *lane, const batch<Bits, Index> &job)
{
    using Sorted = sorted_tile<Bits, Index, ROWS>;
    const unsigned tiles = job.counts.tiles.value;
    const unsigned blocks = job.line_count.value * tiles;
    const size_t bytes = job.out.places ? sizeof(Sorted) : offsetof(Sorted, places);
    const launch_shape summing = {dim3(BINS / SUMMED, job.line_count.value),
                                  tiles < 1024 ? 256 : 1024};
    const int run = TD_DIVIDE_UP(tiles + 1, summing.threads / SUMMED);
    const auto sum = run <= 4 ? sum_counts<Index, 4> : sum_counts<Index, 16>;

    if (job.seen) {
        launch(lane, clear_seen, {1, 1}, job.seen);
    }
    for (int digit = 0; digit < int(sizeof(Bits)); digit++) {
        launch(lane, count_digits<Bits, Index, ROWS>, {blocks, THREADS}, job, digit);
        if (job.counts.are_summed()) {
            launch(lane, sum, summing, job.counts, run, digit, job.seen);
        }
        launch(lane, move_values<Bits, Index, ROWS>, {blocks, THREADS, bytes}, job, digit);
    }
}

template <typename Bits, typename Index, int ROWS>
td_status sort(td_op_call *call, const lines &in, const results &out, td_error *error)
{
    const int64_t most = TD_MIN(TD_DIVIDE_UP(BATCH_VALUES, in.size), in.count);
    const int64_t tiles = TD_DIVIDE_UP(in.size, tile<ROWS>::SIZE);
    batch<Bits, Index> job = {in, out, 0, 1, {nullptr, unsigned(tiles)}, nullptr, {}, {}};

    for (int i = 0; i < TD_MIN(int(sizeof(Bits)) - 1, 2); i++) {
        TD_TRY(call->workspace(call, &job.values[i], most * in.size * sizeof(Bits), error));
        if (out.places) {
            TD_TRY(call->workspace(call, &job.places[i], most * in.size * sizeof(Index), error));
        }
    }
    TD_TRY(call->workspace(call, &job.counts.counts, most * (tiles + 1) * BINS * sizeof(Index),
                           error));
    if (sizeof(Bits) == 8 || in.rule.dtype == TD_I32) {
        TD_TRY(call->workspace(call, &job.seen, sizeof *job.seen, error));
    }
    for (; job.first_line < in.count; job.first_line += most) {
        job.line_count = unsigned(TD_MIN(in.count - job.first_line, most));
        sort_batch<Bits, Index, ROWS>(call->cuda, job);
    }
    return TD_OK;
}

} // namespace

td_status sort_by_digits_in_grid(td_op_call *call, const lines &in, const results &out,
                                 td_error *error)
{
    const bool is_small = in.count * in.size <= call->cuda->multiprocessors * tile<MANY_ROWS>::SIZE;
    td_status status = TD_OK;

    with_bits(in.rule.dtype, [&](auto bits) {
        using Bits = decltype(bits);
        const auto chosen = in.size > UINT32_MAX ? sort<Bits, uint64_t, MANY_ROWS>
                            : is_small           ? sort<Bits, uint32_t, FEW_ROWS>
                                                 : sort<Bits, uint32_t, MANY_ROWS>;

        status = chosen(call, in, out, error);
    });
    return status;
}

} // namespace order
