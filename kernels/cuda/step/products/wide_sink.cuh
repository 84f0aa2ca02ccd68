// The epilogue of a wide product whose results have 16 bits.
#ifndef TD_CUDA_WIDE_SINK_CUH
#define TD_CUDA_WIDE_SINK_CUH

#include "kernels/cuda/step/products/wide_hopper.cuh"
#include "kernels/cuda/step/sink.cuh"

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

// In any order but one_sum, a result has the bits that feature_sink gives it.
template <typename T, td_sink SINK, td_activation ACTIVATION = TD_RELU, bool GATED = false,
          typename Order = wide::one_sum>
struct to_sink {
    static constexpr int WIDTH = Order::WIDTH;
    static constexpr int STAGES = WIDTH == wide::FEATURES ? 3 : WIDTH == 192 ? 4 : 5;
    static constexpr int RESULTS = GATED ? WIDTH / 2 : WIDTH; // of a row

    struct __align__(16) scratch
    {
        T rows[wide::WARP_ROWS][RESULTS + 8];
        float bias[8 * WARP];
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

    __device__ static float activated(float x)
    {
        return std::is_same_v<Order, wide::one_sum> ? quickly_activate<ACTIVATION>(x)
                                                    : activate(x, ACTIVATION);
    }

    // Takes features `column` and the next.
    __device__ static void put_pair(T *row, int column, float low, float high)
    {
        if constexpr (GATED) {
            row[column / 2] = T(activated(low) * high);
        } else if constexpr (SINK == TD_TO_HIDDEN) {
            store_as(row + column, make_float2(activated(low), activated(high)));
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

    __device__ void finish(const float (&sums)[WIDTH / 8][4], const looked_up &ahead, int first_row,
                           int first_feature, scratch &scratch) const
    {
        const lane_place lane;
        const int own_row = threadIdx.x % wide::WARP_ROWS;

        ((float4 *)scratch.bias)[threadIdx.x % WARP * 2] = ahead.bias[0];
        ((float4 *)scratch.bias)[threadIdx.x % WARP * 2 + 1] = ahead.bias[1];
        wide::reclaim_scratch();
#pragma unroll
        for (int j = 0; j < WIDTH / 8; j++) {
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

// Calls `run` with the epilogue of an op for which td_cuda_wide_fits.
template <typename T, typename Order, typename Run>
void with_sink(td_cuda_call call, Run run)
{
    const td_step_op &op = *call.op;
    const sink_target target(call);
    const int features = td_cuda_matrix(call).rows;

    if (op.sink == TD_TO_QKV) {
        run(to_sink<T, TD_TO_QKV, TD_RELU, false, Order>{target, call.rows, features});
    } else if (op.gated && op.activation == TD_SILU) {
        run(to_sink<T, TD_TO_HIDDEN, TD_SILU, true, Order>{target, call.rows, features});
    } else if (op.gated) {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU_TANH, true, Order>{target, call.rows, features});
    } else if (op.activation == TD_GELU) {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU, false, Order>{target, call.rows, features});
    } else {
        run(to_sink<T, TD_TO_HIDDEN, TD_GELU_TANH, false, Order>{target, call.rows, features});
    }
}

#endif
