// The ops that cuBLASLt could do only through memory: linear ops that scatter into the KV cache
// or are gated, and heads that find the best token without ever storing a logit.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/wide_hopper.cuh"
#include "kernels/cuda/step/sink.cuh"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

// Either GELU is x (1 + tanh(u)) / 2, where the exact one's u is a polynomial that was fitted to
// it. That is half the work of `activate` or less. Its error is about 2^-12 of x, like that of
// rounding x to f16.
template <td_activation ACTIVATION>
__device__ float quickly_activate(float x)
{
    if constexpr (ACTIVATION != TD_GELU && ACTIVATION != TD_GELU_TANH) {
        return activate(x, ACTIVATION);
    }

    const float square = ACTIVATION == TD_GELU ? fminf(x * x, 50) : x * x;
    float tanh = x * (ACTIVATION == TD_GELU
                          ? fmaf(fmaf(-3.51516789e-4f, square, 0.037005646f), square, 0.797507884f)
                          : fmaf(0.0356774081f, square, 0.7978845608f));

    asm("tanh.approx.f32 %0, %0;" : "+f"(tanh));
    return fmaf(0.5f * x, tanh, 0.5f * x);
}

template <typename T, td_sink SINK, td_activation ACTIVATION = TD_RELU, bool GATED = false>
struct to_sink {
    static constexpr int STAGES = 3;
    static constexpr int RESULTS = GATED ? wide::FEATURES / 2 : wide::FEATURES; // of a row

    struct __align__(16) scratch
    {
        T rows[wide::WARP_ROWS][RESULTS + 8];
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

        return {{target.bias ? bias[0] : float4{}, target.bias ? bias[1] : float4{}},
                SINK == TD_TO_QKV && row < rows ? target.entries[row].row.cell : -1};
    }

    // Takes features `column` and the next.
    __device__ static void put_pair(T *row, int column, float low, float high)
    {
        if constexpr (GATED) {
            row[column / 2] = T(quickly_activate<ACTIVATION>(low) * high);
        } else if constexpr (SINK == TD_TO_HIDDEN) {
            store_as(row + column, make_float2(quickly_activate<ACTIVATION>(low),
                                               quickly_activate<ACTIVATION>(high)));
        } else {
            store_as(row + column, make_float2(low, high));
        }
    }

    // Two lanes share a row. The first stores what goes to the target's rows, and they take turns
    // at the heads that go to the cache.
    __device__ void store(const T *values, int row, int cell, int first_feature) const
    {
        const td_model_shape &shape = target.shape;
        const int in_rows = SINK == TD_TO_QKV ? target.stride : GATED ? features / 2 : features;
        const int first = GATED ? first_feature / 2 : first_feature;
        const bool second = threadIdx.x % WARP >= wide::WARP_ROWS;

        if (!second && first < in_rows) {
            wide::store_in_background((T *)target.rows + (size_t)row * target.stride + first,
                                      values, min(in_rows - first, RESULTS) * sizeof(T));
        }
        if (SINK != TD_TO_QKV || cell < 0) {
            return;
        }

        T *keys = (T *)target.cache + td_key_offset(&shape, cell, 0);
        const int end = min(first + RESULTS, (shape.heads + 2 * shape.kv_heads) * shape.head_size);
        for (int head = max(first / shape.head_size, shape.heads) + second;
             head * shape.head_size < end; head += 2) {
            const int start = head * shape.head_size;
            const int from = max(start, first);

            wide::store_in_background(
                keys + td_cached_offset(&shape, head - shape.heads) + (from - start),
                values + (from - first), (min(start + shape.head_size, end) - from) * sizeof(T));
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

            put_pair(scratch.rows[lane.line], column, c[0] + bias.x, c[1] + bias.y);
            put_pair(scratch.rows[lane.line + 8], column, c[2] + bias.x, c[3] + bias.y);
        }
        wide::publish_scratch();
        if (first_row + own_row < rows) {
            store(scratch.rows[own_row], first_row + own_row, ahead.cell, first_feature);
        }
        __syncwarp();
    }
};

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
    const sink_target target(call);
    const auto run = [&](auto epilogue) {
        wide::run<T>(call.state->lane, td_cuda_operand(call), call.rows, matrix, epilogue);
    };

    if (op.sink == TD_TO_LOGITS) {
        run(to_logits{memory.logits, memory.bests, td_cuda_outputs(call), call.rows, matrix.rows,
                      memory.shape.sampled_vocabulary});
    } else if (op.sink == TD_TO_QKV) {
        run(to_sink<T, TD_TO_QKV>{target, call.rows, matrix.rows});
    } else if (op.gated && op.activation == TD_SILU) {
        run(to_sink<T, TD_TO_HIDDEN, TD_SILU, true>{target, call.rows, matrix.rows});
    } else if (op.gated) {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU_TANH, true>{target, call.rows, matrix.rows});
    } else if (op.activation == TD_GELU) {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU>{target, call.rows, matrix.rows});
    } else {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU_TANH>{target, call.rows, matrix.rows});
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
