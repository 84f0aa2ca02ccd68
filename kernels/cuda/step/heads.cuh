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
        const auto vector = [&](bool exists, int index) {
            return exists ? (const float *)call.state->weights[index].data : nullptr;
        };

        raw = call.state->memory.raw;
        raw_width = td_raw_width(&shape);
        heads = shape.heads;
        kv_heads = shape.kv_heads;
        size = shape.head_size;
        pairs = op.rotary.pairs;
        frequencies = vector(pairs > 0, op.rotary.frequencies);
        scale = op.rotary.scale;
        query_gain = vector(op.query_norm.kind != TD_NO_NORM, op.query_norm.gain);
        key_gain = vector(op.key_norm.kind != TD_NO_NORM, op.key_norm.gain);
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

    __device__ int2 columns_of(int k) const
    {
        const int pair = k * WARP + threadIdx.x % WARP;

        return pair < rules.pairs ? make_int2(pair, pair + rules.pairs)
                                  : make_int2(2 * pair, 2 * pair + 1);
    }

    template <typename T>
    __device__ float2 read(const T *head, int k) const
    {
        const int2 at = columns_of(k);

        return make_float2(at.x < rules.size ? float(head[at.x]) : 0,
                           at.y < rules.size ? float(head[at.y]) : 0);
    }

  public:
    struct values {
        float2 pairs[PAIRS];
    };

    // It may precede the wait. The angle is rounded to f32, as in training, and then reduced in
    // f64.
    __device__ head_finisher(const head_rules &given, int position) : rules(given)
    {
#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const int pair = k * WARP + threadIdx.x % WARP;

            turns[k] = make_float2(1, 0);
            if (pair < rules.pairs) {
                const double angle = __fmul_rn(float(position), __ldg(rules.frequencies + pair));
                const float reduced = float(fma(rint(angle * (0.5 * M_1_PI)), -2 * M_PI, angle));

                turns[k] = make_float2(__fmul_rn(__cosf(reduced), rules.scale),
                                       __fmul_rn(__sinf(reduced), rules.scale));
            }
        }
    }

    // The gain of a head, which counts through the queries, the keys and the values; or null.
    __device__ const float *gain_of(int head) const
    {
        return head < rules.heads                    ? rules.query_gain
               : head < rules.heads + rules.kv_heads ? rules.key_gain
                                                     : nullptr;
    }

    template <typename T>
    __device__ values load(const T *head) const
    {
        values loaded;

#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            loaded.pairs[k] = read(head, k);
        }
        return loaded;
    }

    // Calls `store(column, value)` for each column up to SIZE. Those past the head's size are
    // zeros.
    template <typename Store>
    __device__ void finish(values given, int head, Store store) const
    {
        const bool is_value = head >= rules.heads + rules.kv_heads;

        if (const float *gain = gain_of(head)) {
            const values gains = load(gain);
            float squares = 0;

#pragma unroll
            for (float2 pair : given.pairs) {
                squares = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares));
            }

            const float scale =
                rsqrtf(fmaf(warp_sum(squares), __frcp_rn(float(rules.size)), rules.epsilon));
#pragma unroll
            for (int k = 0; k < PAIRS; k++) {
                given.pairs[k] =
                    make_float2(__fmul_rn(__fmul_rn(given.pairs[k].x, scale), gains.pairs[k].x),
                                __fmul_rn(__fmul_rn(given.pairs[k].y, scale), gains.pairs[k].y));
            }
        }
#pragma unroll
        for (int k = 0; k < PAIRS; k++) {
            const float2 pair = given.pairs[k];
            const float2 turn = is_value ? make_float2(1, 0) : turns[k];

            store(columns_of(k).x, fmaf(pair.x, turn.x, -__fmul_rn(pair.y, turn.y)));
            store(columns_of(k).y, fmaf(pair.y, turn.x, __fmul_rn(pair.x, turn.y)));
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
