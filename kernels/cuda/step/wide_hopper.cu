// The ops that cuBLASLt could do only through memory: a linear op that scatters into the KV cache,
// and heads that score given tokens, or find the best one, without ever storing a logit.
#include "kernels/cuda/step/sink.cuh"
#include "kernels/cuda/step/wide_hopper.cuh"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

// Half the work of `activate`. Its error is at most 2^-12 of x, like that of rounding x to f16.
__device__ float quick_gelu_tanh(float x)
{
    float tanh = x * (0.7978845608f + 0.0356774081f * x * x);

    asm("tanh.approx.f32 %0, %0;" : "+f"(tanh));
    return fmaf(0.5f * x, tanh, 0.5f * x);
}

template <typename T, td_sink SINK>
struct to_sink {
    static constexpr int STAGES = 3;
    static constexpr int HEAD = TD_CUDA_FAST_HEAD_SIZE;

    struct __align__(16) scratch
    {
        T rows[wide::WARP_ROWS][wide::FEATURES + 8];
        float bias[wide::FEATURES];
    };

    // A lane fetches eight of the tile's biases, and stores a part of row lane % 16.
    struct looked_up {
        float4 bias[2];
        int cell;
    };

    sink_target target;
    int rows;
    int features;

    __device__ looked_up look_up(int first_row, int first_feature) const
    {
        const int row = first_row + threadIdx.x % wide::WARP_ROWS;
        const int feature = min(first_feature + threadIdx.x % WARP * 8, features - 8);
        const float4 *bias = (const float4 *)&target.bias[feature];

        return {{bias[0], bias[1]},
                SINK == TD_TO_QKV && row < rows ? target.entries[row].row.cell : -1};
    }

    __device__ static uint32_t pair(float low, float high)
    {
        return SINK == TD_TO_HIDDEN ? pack<T>(quick_gelu_tanh(low), quick_gelu_tanh(high))
                                    : pack<T>(low, high);
    }

    __device__ void store(const T *values, int row, int cell, int first_feature) const
    {
        const int width = target.shape.width;
        const int plain = SINK == TD_TO_QKV ? width : features;
        const bool second = threadIdx.x % WARP >= wide::WARP_ROWS;

        if (!second && first_feature < plain) {
            wide::store_in_background(
                (T *)target.rows + (size_t)row * target.stride + first_feature, values,
                min(plain - first_feature, wide::FEATURES) * sizeof(T));
        }
        for (int offset = second * HEAD; offset < wide::FEATURES && cell >= 0; offset += 2 * HEAD) {
            const int feature = first_feature + offset;
            const bool is_value = feature >= 2 * width;
            const int head = (feature - width - is_value * width) / HEAD;

            if (feature >= width && feature < features) {
                wide::store_in_background((T *)target.cache +
                                              td_key_offset(&target.shape, cell, head) +
                                              is_value * td_values_offset(&target.shape),
                                          values + offset, HEAD * sizeof(T));
            }
        }
    }

    __device__ void finish(const wide::sums &sums, const looked_up &ahead, int first_row,
                           int first_feature, scratch &scratch) const
    {
        const lane_place lane;
        const int own_row = threadIdx.x % wide::WARP_ROWS;

        ((float4 *)scratch.bias)[threadIdx.x % WARP * 2] = ahead.bias[0];
        ((float4 *)scratch.bias)[threadIdx.x % WARP * 2 + 1] = ahead.bias[1];
        wide::reclaim_scratch();
#pragma unroll
        for (int j = 0; j < wide::FEATURES / 8; j++) {
            const int column = 8 * j + 2 * lane.part;
            const float2 bias = *(const float2 *)&scratch.bias[column];
            const float(&c)[4] = sums[j];

            *(uint32_t *)&scratch.rows[lane.line][column] = pair(c[0] + bias.x, c[1] + bias.y);
            *(uint32_t *)&scratch.rows[lane.line + 8][column] = pair(c[2] + bias.x, c[3] + bias.y);
        }
        wide::publish_scratch();
        if (first_row + own_row < rows) {
            store(scratch.rows[own_row], first_row + own_row, ahead.cell, first_feature);
        }
        __syncwarp();
    }
};

// Visits a lane's sums of row `line` + 8 * half, with each one's offset from the first.
template <typename Visit>
__device__ inline void for_row(wide::sums &sums, int half, Visit visit)
{
#pragma unroll
    for (int j = 0; j < wide::FEATURES / 4; j++) {
        visit(sums[j / 2][2 * half + j % 2], j / 2 * 8 + j % 2);
    }
}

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
            td_candidate best = {0, -INFINITY};

            if (!(half ? greedy.y : greedy.x)) {
#pragma unroll
                for (int j = 0; j < wide::FEATURES / 8 && own + 8 * j < features; j++) {
                    *(float2 *)&logits[row * features + own + 8 * j] =
                        make_float2(sums[j][2 * half], sums[j][2 * half + 1]);
                }
            }
            for_row(sums, half, [&](float logit, int offset) {
                if (logit > best.value && offset < sampled - own) {
                    best = {own + offset, logit};
                }
            });
#pragma unroll
            for (int bit = 1; bit < 4; bit *= 2) {
                const td_candidate other = {__shfl_xor_sync(ALL_LANES, best.id, bit),
                                            __shfl_xor_sync(ALL_LANES, best.value, bit)};

                best = td_ranks_above(other, best) ? other : best;
            }
            if (lane.part == 0 && row < rows) {
                tile_bests[row * tiles + first_feature / wide::FEATURES] = best;
            }
        }
    }
};

// Leaves, for each row of each tile, the best logit and the sum of exponentials relative to it.
struct to_scores {
    static constexpr int STAGES = 4;
    using scratch = char;

    float2 *partial; // [tiles of features, rows]
    float *given_logits;
    const int32_t *given_tokens;
    int rows;
    int vocabulary;

    __device__ int2 look_up(int first_row, int) const
    {
        const int row = first_row + lane_place().line;

        return make_int2(row < rows ? given_tokens[row] : -1,
                         row + 8 < rows ? given_tokens[row + 8] : -1);
    }

    __device__ void finish(wide::sums &sums, int2 given, int first_row, int first_feature,
                           scratch &) const
    {
        const lane_place lane;
        const int own = first_feature + 2 * lane.part;

#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first_row + lane.line + 8 * half;
            const unsigned wanted = (half ? given.y : given.x) - own;
            float best = -INFINITY;
            float total = 0;

            if (first_feature + wide::FEATURES > vocabulary) {
                for_row(sums, half, [&](float &logit, int offset) {
                    logit = offset < vocabulary - own ? logit : -INFINITY;
                });
            }
            if (wanted < wide::FEATURES && wanted % 8 < 2) {
                float found = 0;

                for_row(sums, half,
                        [&](float logit, int offset) { found = offset == wanted ? logit : found; });
                given_logits[row] = found;
            }
            for_row(sums, half, [&](float logit, int) { best = fmaxf(best, logit); });
            best = warp_max(best, 1, 4);

            const float shift = best * TD_LOG2_E;
            for_row(sums, half,
                    [&](float logit, int) { total += power_of_two(logit * TD_LOG2_E - shift); });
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
        logprobs[row] = scores.given_logits[row] - merged.x - logf(fmaxf(merged.y, 1));
    }
}

} // namespace

// The kernel is empty unless it was compiled for this very architecture.
cudaError_t td_cuda_has_wide_products(bool *supported)
{
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, wide::product<half, to_scores>);

    *supported = attributes.sharedSizeBytes > 0;
    return code;
}

void td_cuda_wide_linear(td_cuda_call call)
{
    const td_weight matrix = call.state->weights[call.op->matrix];
    const int rows = call.step->size.rows;

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const auto run = [&](auto epilogue) {
            wide::run<T>(call.state->lane, td_cuda_operand(call), rows, matrix, epilogue);
        };

        if (call.op->sink == TD_TO_QKV) {
            run(to_sink<T, TD_TO_QKV>{sink_target(call), rows, matrix.rows});
        } else {
            run(to_sink<T, TD_TO_HIDDEN>{sink_target(call), rows, matrix.rows});
        }
    });
}

void td_cuda_wide_logits(td_cuda_call call, td_span outputs)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = call.state->weights[call.op->matrix];
    const to_logits epilogue = {memory.logits, memory.tile_bests, memory.entries + outputs.first,
                                outputs.count, matrix.rows,       memory.shape.sampled_vocabulary};

    with_narrow_type(memory.shape.dtype, [&](auto type) {
        wide::run<decltype(type)>(call.state->lane, memory.normed, outputs.count, matrix, epilogue);
    });
}

void td_cuda_score_rows(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = call.state->weights[call.op->matrix];
    const int rows = call.step->size.rows;
    const to_scores scores = {(float2 *)memory.partial_scores, memory.given_logits,
                              memory.given_tokens, rows, memory.shape.vocabulary};

    with_narrow_type(memory.shape.dtype, [&](auto type) {
        wide::run<decltype(type)>(call.state->lane, memory.normed, rows, matrix, scores);
    });
    launch(call.state->lane, merge_scores, {dim3(TD_DIVIDE_UP(rows, WARP)), MERGE_WARPS * WARP},
           call.step->row_logprobs, scores, TD_DIVIDE_UP(matrix.rows, wide::FEATURES));
}
