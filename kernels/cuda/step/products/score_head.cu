// The head that scores given tokens, on Hopper, without ever storing a logit.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/wide_hopper.cuh"
#include "kernels/step/quantized.h"
#include "kernels/step/sampling.h"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

// Leaves, for each row of each tile, the best logit and the sum of exponentials relative to it.
struct to_scores {
    static constexpr int STAGES = 4;
    using scratch = char;

    float2 *partial; // [tiles of features, rows]
    float *given_logits;
    const int32_t *given_tokens;
    int rows;
    int vocabulary;
    int skipped; // features before those of the product

    __device__ int2 look_up(int first_row, int) const
    {
        const int row = first_row + lane_place().line;

        return make_int2(row < rows ? given_tokens[row] : -1,
                         row + 8 < rows ? given_tokens[row + 8] : -1);
    }

    __device__ void finish(wide::sums &sums, int2 given, int first_row, int first_feature,
                           scratch &) const
    {
        first_feature += skipped;

        const lane_place lane;
        const int own = first_feature + 2 * lane.part;

#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first_row + lane.line + 8 * half;
            const unsigned wanted = (half ? given.y : given.x) - own;
            float best = -INFINITY;
            float total = 0;

            if (first_feature + wide::FEATURES > vocabulary) {
                wide::for_row(sums, half, [&](float &logit, int offset) {
                    logit = offset < vocabulary - own ? logit : -INFINITY;
                });
            }
            if (wanted < wide::FEATURES && wanted % 8 < 2) {
                float found = 0;

                wide::for_row(sums, half, [&](float logit, int offset) {
                    found = offset == wanted ? logit : found;
                });
                given_logits[row] = found;
            }
            wide::for_row(sums, half, [&](float logit, int) { best = fmaxf(best, logit); });
            best = warp_max(best, 1, 4);

            const float shift = best * TD_LOG2_E;
            wide::for_row(sums, half, [&](float logit, int) {
                total += power_of_two(logit * TD_LOG2_E - shift);
            });
            total = warp_sum(total, 1, 4);
            if (lane.part == 0 && row < rows) {
                partial[(size_t)(first_feature / wide::FEATURES) * rows + row] =
                    make_float2(best, total);
            }
        }
    }
};

constexpr int MERGE_WARPS = 16;

__device__ float2 merge(float2 a, float2 b)
{
    const float best = fmaxf(a.x, b.x);

    return make_float2(best, a.y * __expf(a.x - best) + b.y * __expf(b.x - best));
}

// A lane takes a row, and the warps share its tiles.
__global__ void merge_scores(float *logprobs, to_scores scores, int tiles)
{
    __shared__ float2 of_warp[MERGE_WARPS][WARP];
    const int lane = threadIdx.x % WARP;
    const int row = min(blockIdx.x * WARP + lane, scores.rows - 1);
    float2 merged = make_float2(-FLT_MAX, 0);

    release_next_kernel();
    wait_for_previous_kernel();
#pragma unroll 4
    for (int tile = threadIdx.x / WARP; tile < tiles; tile += MERGE_WARPS) {
        merged = merge(merged, scores.partial[(size_t)tile * scores.rows + row]);
    }
    of_warp[threadIdx.x / WARP][lane] = merged;
    __syncthreads();
    if (threadIdx.x < WARP && blockIdx.x * WARP + lane < scores.rows) {
        for (int warp = 1; warp < MERGE_WARPS; warp++) {
            merged = merge(merged, of_warp[warp][lane]);
        }
        logprobs[row] = scores.given_logits[row] - merged.x - logf(merged.y < 1 ? 1 : merged.y);
    }
}

} // namespace

void td_cuda_score_rows(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = td_cuda_matrix(call);
    const int rows = call.rows;
    const bool is_plain = matrix.format == TD_PLAIN;
    const int room = is_plain
                         ? matrix.rows
                         : TD_MIN(memory.widened_elements / matrix.columns, (size_t)matrix.rows);
    const int at_once = room == matrix.rows ? room : room / wide::FEATURES * wide::FEATURES;
    to_scores scores = {(float2 *)memory.partial_scores,
                        memory.given_logits,
                        memory.given_tokens,
                        rows,
                        memory.shape.vocabulary,
                        0};

    for (; scores.skipped < matrix.rows; scores.skipped += at_once) {
        td_weight part = matrix;

        if (!is_plain) {
            part.data = (char *)matrix.data +
                        td_block_start(matrix.format, matrix.columns, scores.skipped, 0);
            part.rows = TD_MIN(matrix.rows - scores.skipped, at_once);
            part = td_cuda_widen(call.state, part);
        }
        with_narrow_type(memory.shape.dtype, [&](auto type) {
            wide::run<decltype(type)>(call.state->lane, memory.normed, rows, part, scores);
        });
    }
    launch(call.state->lane, merge_scores, {dim3(TD_DIVIDE_UP(rows, WARP)), MERGE_WARPS * WARP},
           call.step->row_logprobs, scores, TD_DIVIDE_UP(matrix.rows, wide::FEATURES));
}
