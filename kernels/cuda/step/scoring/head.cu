// The head for outputs whose next token is given. It reduces each tile of logits in the registers
// where it was made, and a second kernel merges a row's tiles. Tiles begin at fixed ids and are
// merged in a fixed order, so a row's results do not depend on what else the step holds or asks
// for.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/wide_hopper.cuh"
#include "kernels/cuda/step/scoring/gathered.cuh"
#include "kernels/step/sampling.h"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

constexpr int LIST_THREADS = 128;
constexpr int MERGE_WARPS = 16;

// Stands for the ids past the vocabulary. It weighs 0, and unlike -inf it gives 0 times its gap.
constexpr float NO_LOGIT = -FLT_MAX / 4;

__global__ void list_given(td_cuda_memory memory, int count)
{
    const int output = blockIdx.x * LIST_THREADS + threadIdx.x;
    td_cuda_scored scored = {{-1, 0}};

    take_turn();
    if (output >= count) {
        return;
    }
    if (const int index = memory.entries[output].output; index >= 0) {
        const td_row row = memory.entries[index].row;
        const td_slot slot = td_slot_at(memory.slots, &memory.shape, row.slot);

        if (row.position + 1 < slot.sampling->known) {
            scored = {{slot.tokens[row.position + 1], 0}, slot.sampling->top_count};
        }
    }
    memory.scored[output] = scored;
}

// A rank counts the logits above the given token's, so that must be known before any tile is made.
// It is on the diagonal of a product of the rows with their tokens' features.
template <typename T>
__global__ __launch_bounds__(gathered::THREADS) void make_given_logits(
    [[maybe_unused]] td_cuda_scored *scored, [[maybe_unused]] const T *x,
    [[maybe_unused]] td_weight matrix, [[maybe_unused]] int count)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const int first = blockIdx.x * gathered::ROWS;
    const auto row_at = [&](int i) { return min(first + i, count - 1); };
    float sums[gathered::ROWS / 8][4];

    take_turn();
    gathered::multiply(sums, x, matrix, row_at,
                       [&](int i) { return max(scored[row_at(i)].given.id, 0); });
#pragma unroll
    for (int i = 0; i < gathered::ROWS / 2; i++) {
        const int row = gathered::own_row() + i % 4 / 2 * 8;

        if (row == i / 4 * 8 + 2 * lane_place().part + i % 2 && first + row < count) {
            scored[first + row].given.value = sums[i / 4][i % 4];
        }
    }
#endif
}

// Over some logits. A logit's gap is how far it lies below their best, and its weight is e^-gap.
struct spread_sums {
    float above;   // how many are above the given token's
    float gaps;    // of weight * gap
    float squares; // of weight * gap^2
};

// Both arrays are [tiles, rows].
struct tile_sums {
    float2 *weights;      // the best logit, and the sum of weights
    spread_sums *spreads; // or null
    int rows;
};

template <bool STATS>
struct to_scores {
    static constexpr int STAGES = 4;
    static constexpr int CHAINS = 4; // of operations that do not wait for each other
    using scratch = char;

    struct looked_up {
        td_candidate given[2];
    };

    tile_sums out;
    td_cuda_scored *scored;
    int vocabulary;
    int skipped; // features before those of the product

    __device__ looked_up look_up(int first_row, int) const
    {
        const auto given = [&](int row) {
            return row < out.rows ? scored[row].given : td_candidate{-1, 0};
        };

        return {{given(first_row + lane_place().line), given(first_row + lane_place().line + 8)}};
    }

    __device__ static float best_of(wide::sums &sums, int half)
    {
        float best[CHAINS] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};

        wide::for_row(sums, half, [&](float logit, int offset) {
            best[offset / 8 % CHAINS] = fmaxf(best[offset / 8 % CHAINS], logit);
        });
        return warp_max(fmaxf(fmaxf(best[0], best[1]), fmaxf(best[2], best[3])), 1, 4);
    }

    __device__ static float weigh(wide::sums &sums, int half, float best, float given,
                                  spread_sums &spread)
    {
        const float shift = best * TD_LOG2_E;
        float total = 0;

        wide::for_row(sums, half, [&](float logit, int) {
            const float power = fmaf(logit, TD_LOG2_E, -shift);
            const float weight = power_of_two(power);

            total += weight;
            if constexpr (STATS) {
                spread.above += float(logit > given);
                spread.gaps += __fmul_rn(weight, power);
                spread.squares = fmaf(__fmul_rn(weight, power), power, spread.squares);
            }
        });
        if constexpr (STATS) {
            spread = {warp_sum(spread.above, 1, 4), warp_sum(spread.gaps, 1, 4) * (-1 / TD_LOG2_E),
                      warp_sum(spread.squares, 1, 4) * (1 / (TD_LOG2_E * TD_LOG2_E))};
        }
        return warp_sum(total, 1, 4);
    }

    // The branches come first, so that the two rows' work is one run that the compiler interleaves.
    __device__ void finish(wide::sums &sums, const looked_up &ahead, int first_row,
                           int first_feature, scratch &) const
    {
        first_feature += skipped;

        const lane_place lane;
        const int own = first_feature + 2 * lane.part;
        const int row = first_row + lane.line;

#pragma unroll
        for (int half = 0; half < 2; half++) {
            const unsigned wanted = ahead.given[half].id - own;

            if (first_feature + wide::FEATURES > vocabulary) {
                wide::for_row(sums, half, [&](float &logit, int offset) {
                    logit = offset < vocabulary - own ? logit : NO_LOGIT;
                });
            }
            if (!STATS && wanted < wide::FEATURES && wanted % 8 < 2) {
                float found = 0;

                wide::for_row(sums, half, [&](float logit, int offset) {
                    found = offset == wanted ? logit : found;
                });
                scored[row + 8 * half].given.value = found;
            }
        }

        float2 weights[2];
        spread_sums spreads[2] = {};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float best = best_of(sums, half);

            weights[half] = {best, weigh(sums, half, best, ahead.given[half].value, spreads[half])};
        }
        if (lane.part < 2 && row + 8 * lane.part < out.rows) {
            const size_t at =
                (size_t)(first_feature / wide::FEATURES) * out.rows + row + 8 * lane.part;

            out.weights[at] = lane.part ? weights[1] : weights[0];
            if constexpr (STATS) {
                out.spreads[at] = lane.part ? spreads[1] : spreads[0];
            }
        }
    }
};

struct row_sums {
    float best;
    float total;
    spread_sums spread;

    // The same sums, of the gaps below a higher best.
    __device__ row_sums below(float higher) const
    {
        const float gap = higher - best;
        const float weight = __expf(-gap);
        const float gaps = fmaf(gap, total, spread.gaps);

        return {higher,
                __fmul_rn(weight, total),
                {spread.above, weight * gaps,
                 fmaf(weight * gap, spread.gaps + gaps, weight * spread.squares)}};
    }
};

__device__ row_sums merge(row_sums a, row_sums b)
{
    const float best = fmaxf(a.best, b.best);

    a = a.below(best);
    b = b.below(best);
    return {best,
            a.total + b.total,
            {a.spread.above + b.spread.above, a.spread.gaps + b.spread.gaps,
             a.spread.squares + b.spread.squares}};
}

// A lane takes a row, and the warps share its tiles.
__global__ __launch_bounds__(MERGE_WARPS *WARP) void merge_tiles(td_step_results results,
                                                                 td_cuda_scored *scored,
                                                                 tile_sums in, int tiles)
{
    __shared__ row_sums of_warp[MERGE_WARPS][WARP];
    const int lane = threadIdx.x % WARP;
    const int row = min(blockIdx.x * WARP + lane, in.rows - 1);
    row_sums sums = {NO_LOGIT};

    take_turn();
#pragma unroll 4
    for (int tile = threadIdx.x / WARP; tile < tiles; tile += MERGE_WARPS) {
        const size_t at = (size_t)tile * in.rows + row;
        const float2 weights = in.weights[at];

        sums = merge(sums, {weights.x, weights.y, in.spreads ? in.spreads[at] : spread_sums{}});
    }
    of_warp[threadIdx.x / WARP][lane] = sums;
    __syncthreads();

    td_cuda_scored &own = scored[row];
    if (threadIdx.x >= WARP || blockIdx.x * WARP + lane >= in.rows || own.given.id < 0) {
        return;
    }
    for (int warp = 1; warp < MERGE_WARPS; warp++) {
        sums = merge(sums, of_warp[warp][lane]);
    }
    own.best = sums.best;
    own.log_total = logf(sums.total < 1 ? 1 : sums.total);

    float logprob = own.given.value - own.best - own.log_total;
    if (in.spreads) {
        const td_spread spread =
            td_spread_of((int)sums.spread.above, sums.total, sums.spread.gaps, sums.spread.squares);

        results.stats[row] = {spread.rank, fmaxf(spread.entropy, 0), spread.variance};
        logprob = isfinite(spread.variance) ? logprob : NAN;
    }
    results.chosen[row] = {own.given.id, logprob};
    if (!isfinite(logprob)) {
        own.top_count = 0;
    }
}

// A quantized head is widened a part at a time.
template <typename T, bool STATS>
void reduce_tiles(td_cuda_call call, tile_sums out)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = td_cuda_matrix(call);
    const bool is_plain = matrix.format == TD_PLAIN;
    const int room = is_plain
                         ? matrix.rows
                         : TD_MIN(memory.widened_elements / matrix.columns, (size_t)matrix.rows);
    const int at_once = room == matrix.rows ? room : room / wide::FEATURES * wide::FEATURES;

    if (STATS) {
        launch(call.state->lane, make_given_logits<T>,
               {dim3(TD_DIVIDE_UP(call.rows, gathered::ROWS)), gathered::THREADS}, memory.scored,
               (const T *)memory.normed, matrix, call.rows);
    }
    for (int skipped = 0; skipped < matrix.rows; skipped += at_once) {
        td_weight part = matrix;

        if (!is_plain) {
            part.data =
                (char *)matrix.data + td_block_start(matrix.format, matrix.columns, skipped, 0);
            part.rows = TD_MIN(matrix.rows - skipped, at_once);
            part = td_cuda_widen(call.state, part);
        }
        wide::run<T>(call.state->lane, memory.normed, call.rows, part,
                     to_scores<STATS>{out, memory.scored, memory.shape.vocabulary, skipped});
    }
}

} // namespace

void td_cuda_score(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const bool stats = call.step->scoring.stats;
    const tile_sums sums = {(float2 *)memory.tile_weights,
                            stats ? (spread_sums *)memory.adjusted : nullptr, call.rows};

    static_assert(sizeof(spread_sums) <= TD_CUDA_SCORING_WORDS * sizeof(float));
    launch(call.state->lane, list_given,
           {dim3(TD_DIVIDE_UP(call.rows, LIST_THREADS)), LIST_THREADS}, memory, call.rows);
    with_narrow_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);

        (stats ? reduce_tiles<T, true> : reduce_tiles<T, false>)(call, sums);
    });
    launch(call.state->lane, merge_tiles, {dim3(TD_DIVIDE_UP(call.rows, WARP)), MERGE_WARPS * WARP},
           call.step->results, memory.scored, sums, td_cuda_vocabulary_tiles(&memory.shape));
}
