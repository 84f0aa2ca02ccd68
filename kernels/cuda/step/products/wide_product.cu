// The ops that cuBLASLt could do only through memory: linear ops that scatter into the KV cache
// or are gated, and heads that find the best token without ever storing a logit.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/wide_sink.cuh"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

// Leaves the best of each tile among the ids that can be sampled, and the logits if more is needed.
struct to_logits {
    static constexpr int STAGES = 4;
    using scratch = char;

    float *logits;
    td_candidate *tile_bests;
    const td_step_entry *outputs;
    int rows;
    int features;
    int sampled;

    __device__ int2 look_up(int first_row, int) const
    {
        const int row = first_row + lane_place().line;

        return make_int2(row >= rows || outputs[row].greedy,
                         row + 8 >= rows || outputs[row + 8].greedy);
    }

    __device__ void finish(wide::sums &sums, int2 greedy, int first_row, int first_feature,
                           scratch &) const
    {
        const lane_place lane;
        const int own = first_feature + 2 * lane.part;
        const int tiles = TD_DIVIDE_UP(features, wide::FEATURES);

#pragma unroll
        for (int half = 0; half < 2 && first_row < rows; half++) {
            const size_t row = first_row + lane.line + 8 * half;
            best_logit seen;

            if (!(half ? greedy.y : greedy.x)) {
#pragma unroll
                for (int j = 0; j < wide::FEATURES / 8 && own + 8 * j < features; j++) {
                    *(float2 *)&logits[row * features + own + 8 * j] =
                        make_float2(sums[j][2 * half], sums[j][2 * half + 1]);
                }
            }
            wide::for_row(sums, half, [&](float logit, int offset) {
                seen.see(own + offset, logit, offset < sampled - own);
            });

            const td_candidate best = seen.across(4);
            if (lane.part == 0 && row < rows && tile_bests) {
                tile_bests[row * tiles + first_feature / wide::FEATURES] = best;
            }
        }
    }
};

template <typename T>
void launch_product(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_step_op &op = *call.op;
    const td_weight matrix = td_cuda_matrix(call);
    const auto run = [&](auto epilogue) {
        wide::run<T>(call.state->lane, td_cuda_operand(call), call.rows, matrix, epilogue);
    };

    if (op.sink == TD_TO_LOGITS) {
        run(to_logits{memory.logits, memory.bests, td_cuda_outputs(call), call.rows, matrix.rows,
                      memory.shape.sampled_vocabulary});
    } else {
        with_sink<T, wide::one_sum>(call, run);
    }
}

} // namespace

// The kernel is empty unless it was compiled for this very architecture.
cudaError_t td_cuda_has_wide_products(bool *supported)
{
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, wide::product<half, to_logits>);

    *supported = attributes.sharedSizeBytes > 0;
    return code;
}

// The copy engine stores heads whole, so they must need no padding.
bool td_cuda_wide_fits(td_cuda_call call)
{
    const td_model_shape &shape = call.state->memory.shape;
    const td_step_op &op = *call.op;

    if (op.sink == TD_TO_HIDDEN) {
        return op.activation == TD_GELU_TANH || op.activation == (op.gated ? TD_SILU : TD_GELU);
    }
    return op.sink == TD_TO_QKV && shape.head_size == td_head_stride(&shape);
}

int td_cuda_wide_bests(td_cuda_call call)
{
    return TD_DIVIDE_UP(td_cuda_matrix(call).rows, wide::FEATURES);
}

void td_cuda_wide_product(td_cuda_call call)
{
    with_narrow_type(call.state->memory.shape.dtype,
                     [&](auto type) { launch_product<decltype(type)>(call); });
}
