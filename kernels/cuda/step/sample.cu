// Turns rows of logits into tokens and log-probabilities, as kernels/step/sampling.h describes.
// A block takes one row, and each of its threads one group of ids.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"
#include "kernels/step/sampling.h"

namespace
{

constexpr int THREADS = TD_GROUPS;
constexpr int WARPS = THREADS / WARP;
constexpr int SWEEP = TD_GROUPS * TD_GROUP_RUN;

static_assert(WARPS == WARP && TD_GROUP_RUN == 4 && TD_MASK_LINE == WARP,
              "the reductions and the loads assume these");

// Visits this thread's ids in rising order. A row is long for one multiprocessor, so the sweeps in
// which every thread has a whole run go without checks.
template <typename Visit>
__device__ void for_own_ids(const float *row, int count, Visit visit)
{
    constexpr int BATCH = 6;
    const int whole = count / (BATCH * SWEEP) * (BATCH * SWEEP);
    const int own = TD_GROUP_RUN * threadIdx.x;

    // Rows are padded, so a run that starts inside one can be loaded whole.
    const auto load = [&](int id) { return id < count ? *(const float4 *)(row + id) : float4{}; };
    float4 rest = load(whole + own);

#pragma unroll 1
    for (int first = 0; first < whole; first += BATCH * SWEEP) {
        float4 runs[BATCH];

#pragma unroll
        for (int b = 0; b < BATCH; b++) {
            runs[b] = *(const float4 *)(row + first + own + b * SWEEP);
        }
#pragma unroll
        for (int i = 0; i < BATCH * TD_GROUP_RUN; i++) {
            visit(first + own + i / TD_GROUP_RUN * SWEEP + i % TD_GROUP_RUN, ((float *)runs)[i]);
        }
    }
#pragma unroll 1
    for (int id = whole + own; id < count; id += SWEEP) {
        const float4 run = rest;

        rest = load(id + SWEEP);
#pragma unroll
        for (int i = 0; i < TD_GROUP_RUN; i++) {
            if (id + i < count) {
                visit(id + i, ((const float *)&run)[i]);
            }
        }
    }
}

// Reduces within warps and then across them. Every thread gets the result.
template <typename Value, typename Reduce>
__device__ Value block_reduce(Value value, Reduce warp_reduce)
{
    __shared__ Value of_warp[WARPS];

    value = warp_reduce(value);
    __syncthreads();
    if (threadIdx.x % WARP == 0) {
        of_warp[threadIdx.x / WARP] = value;
    }
    __syncthreads();
    return warp_reduce(of_warp[threadIdx.x % WARP]);
}

__device__ float block_sum(float value)
{
    return block_reduce(value, [](float own) { return warp_sum(own); });
}

__device__ td_candidate block_best(td_candidate candidate)
{
    return block_reduce(candidate, [](td_candidate own) {
        const float best = warp_max(own.value);

        return td_candidate{__reduce_min_sync(ALL_LANES, own.value == best ? own.id : INT_MAX),
                            best};
    });
}

// This thread's best id that ranks below `ceiling`. It is id 0 if none is above -inf.
__device__ td_candidate own_best(const float *row, int count, td_candidate ceiling)
{
    td_candidate best = {0, -INFINITY};

    for_own_ids(row, count, [&](int id, float logit) {
        if (logit > best.value && (ceiling.id < 0 || td_ranks_above(ceiling, {id, logit}))) {
            best = {id, logit};
        }
    });
    return best;
}

// This thread's best id among the first `count`, as in best_logit.
__device__ td_candidate own_checked_best(const float *row, int count)
{
    best_logit seen;

    for_own_ids(row, count, [&](int id, float logit) { seen.see(id, logit, true); });
    return seen.across(1);
}

__device__ td_candidate own_tile_best(const td_candidate *bests, int tiles)
{
    td_candidate best = {0, -INFINITY};

    for (int tile = threadIdx.x; tile < tiles; tile += THREADS) {
        best = bests[tile].value > best.value ? bests[tile] : best;
    }
    return best;
}

#define NO_CEILING (td_candidate{-1, 0})

// Applies the penalties and the biases. Returns whether the logits were all finite.
__device__ bool adjust(float *adjusted, const float *logits, int count, td_slot slot,
                       const td_sampling &sampling, int length)
{
    int32_t *tallies = (int32_t *)adjusted;
    bool finite = true;

    for (int id = threadIdx.x; id < td_padded(count); id += THREADS) {
        tallies[id] = 0;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += THREADS) {
        const int id = slot.tokens[i]; // a draft may be changing, and this row is then discarded

        if (id < count) {
            atomicOr(&tallies[id], TD_SEEN);
            atomicAdd(&tallies[id], i >= sampling.known);
        }
    }
    __syncthreads();
    for_own_ids(logits, count, [&](int id, float logit) {
        finite &= isfinite(logit);
        adjusted[id] = td_penalize(logit, __float_as_int(adjusted[id]), &sampling);
    });
    __syncthreads();
    for (int i = threadIdx.x; i < td_bias_count(&sampling, length); i += THREADS) {
        atomicAdd(&adjusted[slot.biases[i].id], slot.biases[i].value); // an id may come twice
    }
    return __syncthreads_and(finite);
}

// The index of the mask for this length, if the host has finished it, or else -1. The host then
// leaves it alone until the step has ended.
__device__ int find_mask(const td_masks *masks, int length)
{
    __shared__ int index;

    if (threadIdx.x == 0) {
        uint64_t lengths;

        asm volatile("ld.acquire.sys.u64 %0, [%1];"
                     : "=l"(lengths)
                     : "l"(&masks->lengths)
                     : "memory");
        index = td_mask_index(lengths, length);
    }
    __syncthreads();
    return index;
}

// Returns this thread's best id among those that the mask allows, and clears `finite` if a logit is
// not. Unless `masked` is null, it gets the logits with -inf for all other ids. It may be `logits`.
//
// The bits are in the host's memory, so a warp reads each line once, and a line ahead.
__device__ td_candidate apply_mask(float *masked, const float *logits, int count,
                                   const volatile uint32_t *bits, bool &finite)
{
    constexpr int LINE_IDS = 32 * TD_MASK_LINE;
    constexpr int RUNS = 4;
    constexpr int PART_IDS = RUNS * 4 * WARP;
    const int lane = threadIdx.x % WARP;
    const auto load = [&](int first) { return first < count ? bits[first / 32 + lane] : 0u; };
    td_candidate best = {0, -INFINITY};
    int first = threadIdx.x / WARP * LINE_IDS;

#pragma unroll 1
    for (uint32_t next = load(first); first < count; first += WARPS * LINE_IDS) {
        const uint32_t word = next;

        next = load(first + WARPS * LINE_IDS);
#pragma unroll 1
        for (int part = 4 * lane; part < LINE_IDS; part += PART_IDS) {
            float4 runs[RUNS];

#pragma unroll
            for (int r = 0; r < RUNS; r++) {
                const int id = first + part + r * 4 * WARP;

                runs[r] = id < count ? *(const float4 *)(logits + id) : float4{};
            }
#pragma unroll
            for (int r = 0; r < RUNS; r++) {
                const int offset = part + r * 4 * WARP;
                const int id = first + offset;
                const uint32_t allowed = __shfl_sync(ALL_LANES, word, offset / 32) >> offset % 32;
                float *run = (float *)&runs[r];

#pragma unroll
                for (int i = 0; i < 4; i++) {
                    finite &= id + i >= count || isfinite(run[i]);
                    run[i] = id + i < count && (allowed >> i & 1) ? run[i] : -INFINITY;
                    best = run[i] > best.value ? td_candidate{id + i, run[i]} : best;
                }
                if (masked && id < count) {
                    *(float4 *)(masked + id) = runs[r];
                }
            }
        }
    }
    return best;
}

struct draw {
    const float *logits; // after penalties and biases
    int count;
    float best;
    float scale;

    __device__ float weight(float gap) const
    {
        return power_of_two(-gap * scale);
    }

    __device__ float own_weight(float limit) const
    {
        float sum = 0;

        for_own_ids(logits, count, [&](int, float logit) {
            sum += best - logit <= limit ? weight(best - logit) : 0;
        });
        return sum;
    }
};

// The sum of `value` over the threads before this one.
__device__ uint32_t sum_before(uint32_t value)
{
    __shared__ uint32_t of_warp[WARPS];
    const int lane = threadIdx.x % WARP;
    uint32_t through = value;

#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        const uint32_t earlier = __shfl_up_sync(ALL_LANES, through, step);

        through += lane >= step ? earlier : 0;
    }
    if (lane == WARP - 1) {
        of_warp[threadIdx.x / WARP] = through;
    }
    __syncthreads();
    return through - value +
           __reduce_add_sync(ALL_LANES, lane < threadIdx.x / WARP ? of_warp[lane] : 0);
}

// The gap of the token of this rank, counting from 1, or FLT_MAX if fewer have a finite one.
__device__ float gap_at_rank(const draw &row, uint32_t rank)
{
    constexpr int OWN = TD_DIGIT_VALUES / THREADS;
    __shared__ uint32_t counts[TD_DIGIT_VALUES];
    __shared__ uint32_t found_value;
    __shared__ uint32_t found_rank;
    uint32_t *own = counts + OWN * threadIdx.x;
    uint32_t prefix = 0;

#pragma unroll 1
    for (int digit = 0; digit < TD_DIGITS; digit++) {
        const int low = td_digit_low(digit);
        const int high = td_digit_high(digit);
        uint32_t own_count = 0;

        for (int i = 0; i < OWN; i++) {
            own[i] = 0;
        }
        __syncthreads();
        for_own_ids(row.logits, row.count, [&](int, float logit) {
            const uint32_t rest = __float_as_uint(row.best - logit) - prefix;

            if (rest >> high == 0) {
                atomicAdd(&counts[rest >> low], 1);
            }
        });
        __syncthreads();
        for (int i = 0; i < OWN; i++) {
            own_count += own[i];
        }

        uint32_t before = sum_before(own_count);
        bool found = false;
        for (int i = 0; i < OWN; before += own[i++]) {
            if (before < rank && rank <= before + own[i]) {
                found = true;
                found_value = OWN * threadIdx.x + i;
                found_rank = rank - before;
            }
        }
        if (!__syncthreads_or(found)) {
            return FLT_MAX;
        }
        prefix |= found_value << low;
        rank = found_rank;
    }
    return fminf(__uint_as_float(prefix), FLT_MAX);
}

// Returns `fallback` if no token has any weight, which takes logits that are not finite.
__device__ int draw_once(const draw &row, float own_weight, float limit, uint64_t noise,
                         int fallback)
{
    const int own = threadIdx.x;
    const int group = block_best({own, fmaxf(td_race_key(own_weight, noise, own), 0)}).id;
    td_candidate token = {fallback, 0};

    for (int id = own / TD_GROUP_RUN * SWEEP + group * TD_GROUP_RUN + own % TD_GROUP_RUN;
         id < row.count; id += THREADS / TD_GROUP_RUN * SWEEP) {
        const float gap = row.best - row.logits[id];
        const float key = td_race_key(row.weight(gap), noise, TD_GROUPS + id);

        if (gap <= limit && key > token.value) {
            token = {id, key};
        }
    }
    return block_best(token).id;
}

__device__ int draw_token(const draw &row, const td_sampling &sampling, int turn, int best)
{
    float limit = sampling.top_k > 0 ? gap_at_rank(row, sampling.top_k) : FLT_MAX;
    float own_weight = row.own_weight(limit);
    const float nucleus = sampling.top_p * block_sum(own_weight);

    if (sampling.max_gap < limit) {
        limit = sampling.max_gap;
        own_weight = row.own_weight(limit);
    }
    for (int attempt = 0;; attempt++) {
        const uint64_t noise = td_draw_noise(sampling.seed, turn, attempt);
        const int token = draw_once(row, own_weight, limit, noise, best);
        const float gap = row.best - row.logits[token];

        if (sampling.top_p == 1 || !(gap > 0)) {
            return token;
        }
        limit = nextafterf(gap, 0);
        own_weight = row.own_weight(limit);
        if (!(block_sum(own_weight) >= nucleus)) {
            return token;
        }
    }
}

__device__ td_spread measure_spread(const draw &row, float total, int token)
{
    const float given = row.logits[token];
    float above = 0;
    float gaps = 0;
    float squares = 0;

    for_own_ids(row.logits, row.count, [&](int, float logit) {
        const float gap = fminf(row.best - logit, 1000); // or 0 * inf would spoil the sums
        const float term = row.weight(gap) * gap;

        above += logit > given;
        gaps += term;
        squares += term * gap;
    });
    above = block_sum(above);
    gaps = block_sum(gaps);
    return td_spread_of((int)above, total, gaps, block_sum(squares));
}

// Writes what else the slot asks for, and returns the token's own log-probability, or NaN if the
// logits are not all finite.
__device__ float log_probabilities(td_step_results results, int output, const td_sampling &sampling,
                                   const float *logits, int count, int token)
{
    td_candidate *top = results.top + (size_t)output * TD_TOP_STRIDE;
    td_candidate own = own_checked_best(logits, count);
    td_candidate next = block_best(own);

    if (!isfinite(next.value)) {
        return NAN;
    }

    const float best = next.value;
    const draw row = {logits, count, best, TD_LOG2_E};
    const float total = block_sum(row.own_weight(FLT_MAX));
    const float log_sum = logf(total);

    if (sampling.stats) {
        const td_spread spread = measure_spread(row, total, token);

        if (threadIdx.x == 0) {
            results.stats[output] = spread;
        }
    }
    for (int i = 0; i < sampling.top_count; i++) {
        if (threadIdx.x == 0) {
            top[i] = {next.id, next.value - best - log_sum};
        }
        if (own.id == next.id) {
            own = own_best(logits, count, next);
        }
        next = block_best(own);
    }
    return logits[token] - best - log_sum;
}

__global__ __launch_bounds__(THREADS) void sample(td_cuda_memory memory, int first_output,
                                                  int tiles, bool skips_given,
                                                  td_step_results results)
{
    const td_model_shape &shape = memory.shape;
    const int output = first_output + blockIdx.x;
    const size_t row_start = (size_t)blockIdx.x * td_padded(shape.vocabulary);
    const float *logits = memory.logits + row_start;
    __shared__ td_sampling sampling;

    release_next_kernel();
    const int row = read_early(&memory.entries[output].output);
    if (row < 0) {
        wait_for_previous_kernel();
        return;
    }
    const int length = read_early(&memory.entries[row].row.position) + 1;
    const int index = read_early(&memory.entries[row].row.slot);
    const td_slot slot = td_slot_at(memory.slots, &shape, index);
    td_masks *masks = td_slot_at(memory.host_slots, &shape, index).masks;
    if (threadIdx.x < sizeof sampling / sizeof(int32_t)) {
        ((int32_t *)&sampling)[threadIdx.x] = read_early((int32_t *)slot.sampling + threadIdx.x);
    }
    __syncthreads();
    wait_for_previous_kernel();
    if (skips_given && length < sampling.known) {
        return;
    }

    const int mask = sampling.masked ? find_mask(masks, length) : 0;
    td_candidate chosen = {};
    if (length < sampling.known) {
        chosen.id = slot.tokens[length];
    } else if (mask < 0) {
        chosen.id = TD_MASK_WAS_LATE;
    } else {
        const int count = shape.sampled_vocabulary;
        const bool is_adjusted = td_is_adjusted(&sampling, length);
        float *adjusted = memory.adjusted + row_start;
        td_candidate best;
        bool finite = !is_adjusted || adjust(adjusted, logits, count, slot, sampling, length);

        if (sampling.masked) {
            bool own_finite = true;

            best = block_best(apply_mask(sampling.scale == 0 ? nullptr : adjusted,
                                         is_adjusted ? adjusted : logits, count,
                                         td_mask_bits(masks, &shape, mask), own_finite));
            finite &= __syncthreads_and(own_finite || is_adjusted);
            best.id = best.value == -INFINITY ? TD_ALL_BANNED : best.id;
        } else if (is_adjusted) {
            best = block_best(own_best(adjusted, count, NO_CEILING));
        } else {
            best = block_best(tiles > 0
                                  ? own_tile_best(memory.bests + (size_t)blockIdx.x * tiles, tiles)
                                  : own_checked_best(logits, count));
            finite = isfinite(best.value);
        }

        const float *weighed = is_adjusted || sampling.masked ? adjusted : logits;
        chosen.value = finite ? 0 : NAN;
        chosen.id = sampling.scale == 0 || !finite || best.id < 0
                        ? best.id
                        : draw_token({weighed, count, best.value, sampling.scale}, sampling,
                                     length - sampling.known, best.id);
    }
    if (threadIdx.x == 0 && length >= sampling.known) {
        slot.tokens[length] = max(chosen.id, 0);
    }
    if (sampling.logprobs && chosen.value == 0 && chosen.id >= 0) {
        chosen.value =
            log_probabilities(results, output, sampling, logits, shape.vocabulary, chosen.id);
    }
    if (threadIdx.x == 0) {
        results.chosen[output] = chosen;
    }
}

} // namespace

void td_cuda_sample(td_cuda_call call, int tiles)
{
    launch(call.state->lane, sample, {dim3(call.rows), THREADS}, call.state->memory,
           call.first_output, tiles, call.step->scoring.outputs > 0, call.step->results);
}
