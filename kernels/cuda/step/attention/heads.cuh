// The way of a head from `raw` to its place: its norm and its rotation, by one warp.
#ifndef TD_CUDA_HEADS_CUH
#define TD_CUDA_HEADS_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/state.h"

struct head_rules {
    const void *raw;
    int raw_width;
    int heads;
    int kv_heads;
    int size;
    float inverse_size;
    int pairs;
    const float *frequencies;
    float scale;
    const float *query_gain; // both are null if heads are not normed
    const float *key_gain;
    float epsilon;

    explicit head_rules(td_cuda_call call)
    {
        const td_model_shape &shape = call.state->memory.shape;
        const td_step_op &op = *call.op;

        raw = call.state->memory.raw;
        raw_width = td_raw_width(&shape);
        heads = shape.heads;
        kv_heads = shape.kv_heads;
        size = shape.head_size;
        inverse_size = 1.0f / (float)size;
        pairs = op.rotary.pairs;
        frequencies = td_cuda_floats(call, pairs > 0, op.rotary.frequencies);
        scale = op.rotary.scale;
        query_gain = td_cuda_floats(call, op.query_norm.kind != TD_NO_NORM, op.query_norm.gain);
        key_gain = td_cuda_floats(call, op.key_norm.kind != TD_NO_NORM, op.key_norm.gain);
        epsilon = op.query_norm.epsilon;
    }
};

// A lane has SIZE / 64 pairs of a head's columns: those that turn together, or else two neighbours.
// Every rounding is spelled out, so that each kernel that uses this gets the same bits.
template <int SIZE>
class head_finisher
{
    static constexpr int PAIRS = SIZE / 64;

    const head_rules &rules;
    float2 turns[PAIRS]; // cosine and sine
    int2 columns[PAIRS];

  public:
    struct values {
        float2 pairs[PAIRS];
    };

    // What a head's pairs are multiplied by: its gain and its rotation, as two rows of a matrix.
    struct factors {
        float4 pairs[PAIRS];
        bool norms;
    };

    // It may precede the wait. The angle is rounded to f32, as in training, and then reduced in
    // f64.
    __device__ head_finisher(const head_rules &given, int position) : rules(given)
    {
#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const int pair = k * WARP + threadIdx.x % WARP;

            columns[k] = pair < rules.pairs ? make_int2(pair, pair + rules.pairs)
                                            : make_int2(2 * pair, 2 * pair + 1);
            turns[k] = make_float2(1, 0);
            if (pair < rules.pairs) {
                const double angle = __fmul_rn(float(position), __ldg(rules.frequencies + pair));
                const float reduced = float(fma(rint(angle * (0.5 * M_1_PI)), -2 * M_PI, angle));

                turns[k] = make_float2(__fmul_rn(__cosf(reduced), rules.scale),
                                       __fmul_rn(__sinf(reduced), rules.scale));
            }
        }
    }

    template <typename T>
    __device__ values load(const T *head) const
    {
        values loaded;

#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const int2 at = columns[k];

            loaded.pairs[k] = make_float2(at.x < rules.size ? float(head[at.x]) : 0,
                                          at.y < rules.size ? float(head[at.y]) : 0);
        }
        return loaded;
    }

    // Heads count through the queries, the keys and the values. It may precede the wait.
    __device__ factors factors_of(int head) const
    {
        const bool is_value = head >= rules.heads + rules.kv_heads;
        const float *gain = is_value             ? nullptr
                            : head < rules.heads ? rules.query_gain
                                                 : rules.key_gain;
        const values gains = gain ? load(gain) : values{};
        factors result;

#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const float2 turn = is_value ? make_float2(1, 0) : turns[k];
            const float2 by = gain ? gains.pairs[k] : make_float2(1, 1);

            result.pairs[k] = make_float4(__fmul_rn(by.x, turn.x), __fmul_rn(by.y, -turn.y),
                                          __fmul_rn(by.x, turn.y), __fmul_rn(by.y, turn.x));
        }
        result.norms = gain;
        return result;
    }

    // Calls `store(column, value)` for each column up to SIZE. Those past the head's size are
    // zeros.
    template <typename Store>
    __device__ void finish(const values &given, const factors &by, Store store) const
    {
        float scale = 1;

        if (by.norms) {
            float squares = 0;

#pragma unroll
            for (float2 pair : given.pairs) {
                squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
            }
            scale = rsqrtf(fmaf(warp_sum(squares), rules.inverse_size, rules.epsilon));
        }
#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const float2 pair = given.pairs[k];
            const float4 factor = by.pairs[k];

            store(columns[k].x,
                  __fmul_rn(fmaf(pair.x, factor.x, __fmul_rn(pair.y, factor.y)), scale));
            store(columns[k].y,
                  __fmul_rn(fmaf(pair.x, factor.z, __fmul_rn(pair.y, factor.w)), scale));
        }
    }
};

// Calls `function` with the size that a head's kernels are built for, as a constant.
template <typename Function>
void with_head_size(int size, Function function)
{
    if (size <= 64) {
        function(std::integral_constant<int, 64>{});
    } else if (size <= 128) {
        function(std::integral_constant<int, 128>{});
    } else {
        function(std::integral_constant<int, TD_CUDA_MAX_HEAD_SIZE>{});
    }
}

#endif
