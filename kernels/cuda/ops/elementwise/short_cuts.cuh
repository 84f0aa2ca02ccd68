// Cheaper ways to an op's result, which are as accurate as ops must be wherever they hold.
#ifndef TD_CUDA_OPS_ELEMENTWISE_SHORT_CUTS_CUH
#define TD_CUDA_OPS_ELEMENTWISE_SHORT_CUTS_CUH

#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/step/sink.cuh"

// For values of type V. That for `half` computes in f32, and serves results of either 16-bit type.
template <td_op_id OP, typename V>
struct short_cut {
    static constexpr bool EXISTS = false;
};

// A short cut has result(), and holds() if that is right only for some values.
struct for_any_value {
    static constexpr bool EXISTS = true;

    template <typename... Values>
    static __device__ bool holds(Values...)
    {
        return true;
    }
};

// To one unit in the last place, if neither is subnormal.
__device__ inline float reciprocal_of(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Of ?: the compiler would make a branch, across which it does not interleave elements.
__device__ inline float pick(bool condition, float a, float b)
{
    asm("slct.f32.s32 %0, %1, %0, %2;" : "+f"(b) : "f"(a), "r"(condition ? 0 : -1));
    return b;
}

// A polynomial, from its lowest term up.
template <typename... Terms>
__device__ inline float series(float x, float lowest, Terms... higher)
{
    if constexpr (sizeof...(higher) == 0) {
        return lowest;
    } else {
        return fmaf(series(x, higher...), x, lowest);
    }
}

// Adding it rounds a float below 2^22 to a whole number, which is then in the sum's low bits.
constexpr float ROUNDER = 0x1.8p23f;

// ---- Activations ----

template <>
struct short_cut<TD_OP_gelu_tanh, float> : for_any_value {
    static __device__ float result(float x)
    {
        return activate(x, TD_GELU_TANH);
    }
};

template <>
struct short_cut<TD_OP_silu, float> : for_any_value {
    static __device__ float result(float x)
    {
        return activate(x, TD_SILU);
    }
};

template <>
struct short_cut<TD_OP_sigmoid, float> : for_any_value {
    static __device__ float result(float x)
    {
        return reciprocal_of(1 + expf(-x));
    }
};

// ---- Logarithms ----

// Unlike that of a double, it is exact for a power of two.
template <>
struct short_cut<TD_OP_log2, float> : for_any_value {
    static __device__ float result(float x)
    {
        return log2f(x);
    }
};

// The hardware's logarithm is accurate except near 1, where log(x) is 2 atanh((x - 1) / (x + 1)).
// In f32 it would miss whole results, such as log10(1000).
template <td_op_id OP>
struct narrow_logarithm : for_any_value {
    static __device__ float result(float x)
    {
        constexpr double LOG_OF_BASE = OP == TD_OP_log2 ? M_LN2 : OP == TD_OP_log10 ? M_LN10 : 1;
        constexpr float ADDED = OP == TD_OP_log1p;
        const float s = (x - (1 - ADDED)) * reciprocal_of(x + (1 + ADDED));
        const float near =
            s * series(s * s, float(2 / LOG_OF_BASE), float(0.666664124 / LOG_OF_BASE),
                       float(0.400216996 / LOG_OF_BASE), float(0.279991388 / LOG_OF_BASE),
                       float(0.280244648 / LOG_OF_BASE));
        const float far = __log2f(ADDED ? x + 1 : x) * float(M_LN2 / LOG_OF_BASE);

        return pick(fabsf(x - (1.25f - ADDED)) < 0.75f, near, far);
    }
};

template <>
struct short_cut<TD_OP_log, half> : narrow_logarithm<TD_OP_log> {
};

template <>
struct short_cut<TD_OP_log1p, half> : narrow_logarithm<TD_OP_log1p> {
};

template <>
struct short_cut<TD_OP_log2, half> : narrow_logarithm<TD_OP_log2> {
};

template <>
struct short_cut<TD_OP_log10, half> : narrow_logarithm<TD_OP_log10> {
};

// ---- sin and cos ----

template <bool IS_COSINE>
struct wave : for_any_value {
    static __device__ bool holds(float x)
    {
        return fabsf(x) < 0x1p15f;
    }

    // Takes whole half turns from x, or from x + pi / 2, which leaves r within pi / 2 of zero.
    static __device__ float result(float x)
    {
        const float rounded =
            IS_COSINE ? fmaf(x, float(M_1_PI), 0.5f) + ROUNDER : fmaf(x, float(M_1_PI), ROUNDER);
        const float turns = rounded - ROUNDER - (IS_COSINE ? 0.5f : 0);
        const float r = fmaf(turns, -1.07806059e-14f, // pi, in three parts
                             fmaf(turns, -1.50995788e-7f, fmaf(turns, -3.14159250f, x)));
        const float sine =
            r * series(r * r, 1.0f, -0.166666597f, 8.33305623e-3f, -1.9808847e-4f, 2.60402339e-6f);

        return __uint_as_float(__float_as_uint(sine) ^ __float_as_uint(rounded) << 31);
    }
};

template <>
struct short_cut<TD_OP_sin, float> : wave<false> {
};

template <>
struct short_cut<TD_OP_cos, float> : wave<true> {
};

// ---- pow ----

template <>
struct short_cut<TD_OP_pow, float> : for_any_value {
    // log2(|a|) to 29 bits, as the sum of two floats. For a significand m within a factor of
    // sqrt(2) of 1, log(m) is 2 atanh(s), where s is (m - 1) / (m + 1).
    static __device__ float2 logarithm(float a)
    {
        constexpr float SLOPE = 2.88539004f; // 2 / log(2)
        constexpr float REST_OF_SLOPE = 3.85192607e-8f;
        const int bits = __float_as_int(fabsf(a));
        const int exponent = (bits - 0x3F3504F3) >> 23;
        const float m = __int_as_float(bits - exponent * (1 << 23));
        const float share = reciprocal_of(m + 1);
        const float s = __fmul_rn(m - 1, share);
        const float rest_of_s = fmaf(-s, m - 1, fmaf(-2, s, m - 1)) * share;
        const float curve =
            s * s * series(s * s, 0.961796701f, 0.577082872f, 0.411704183f, 0.340262145f);
        const float high = fmaf(s, SLOPE, float(exponent));
        const float lost = fmaf(s, SLOPE, float(exponent) - high);
        const float low =
            fmaf(s, curve + REST_OF_SLOPE, fmaf(rest_of_s, fmaf(3, curve, SLOPE), lost));

        return {high + low, low - (high + low - high)};
    }

    static __device__ bool is_whole(float b)
    {
        return b + ROUNDER - ROUNDER == b;
    }

    static __device__ bool holds(float a, float b)
    {
        const bool is_normal =
            (fabsf(a) >= 0x1p-126f) & (fabsf(a) < INFINITY) & (fabsf(b * logarithm(a).x) < 125);

        return (is_normal | ((a == 0) & (b > 0))) & ((a >= 0) | is_whole(b)) & (fabsf(b) < 0x1p22f);
    }

    static __device__ float result(float a, float b)
    {
        const float2 log = logarithm(a);
        const float rounded = fmaf(b, log.x, ROUNDER);
        const float fraction = fmaf(b, log.y, fmaf(b, log.x, ROUNDER - rounded));
        const float near_one = series(fraction, 1.0f, 0.693147182f, 0.240226477f, 5.55033237e-2f,
                                      9.61843785e-3f, 1.33989006e-3f, 1.53533401e-4f);
        const float size =
            pick(a == 0, 0,
                 __uint_as_float(__float_as_uint(near_one) + (__float_as_uint(rounded) << 23)));
        const unsigned sign = __float_as_uint(a) & __float_as_uint(b + ROUNDER) << 31;

        return pick(b == 2, a * a,
                    pick(is_whole(b), __uint_as_float(__float_as_uint(size) | sign), size));
    }
};

// ---- Division ----

// Newton's method gives the correctly rounded quotient where nothing nears the ends of the range.
// Unlike the operator, this has no branch for each element, and elements share a divisor's part.
template <>
struct short_cut<TD_OP_div, float> : for_any_value {
    static __device__ bool is_moderate(float x)
    {
        return (fabsf(x) > 0x1p-60f) & (fabsf(x) < 0x1p60f);
    }

    static __device__ bool holds(float a, float b)
    {
        return (is_moderate(a) | (a == 0)) & is_moderate(b);
    }

    static __device__ float result(float a, float b)
    {
        const float rough = reciprocal_of(b);
        const float reciprocal = fmaf(rough, fmaf(-b, rough, 1), rough);
        const float estimate = __fmul_rn(a, reciprocal);

        return copysignf(fmaf(reciprocal, fmaf(-b, estimate, a), estimate), estimate);
    }
};

// ---- Division that rounds down ----

template <typename V>
struct flooring : for_any_value {
    static __device__ V estimate(V a, V b)
    {
        if constexpr (std::is_same_v<V, float>) {
            return a * reciprocal_of(b);
        } else {
            return a / b;
        }
    }

    // The estimate is then within a quarter of the quotient.
    static __device__ bool holds(V a, V b)
    {
        return fabs(estimate(a, b)) < V(sizeof(V) == 4 ? 0x1p19 : 0x1p50) && fabs(b) < V(0x1p126);
    }

    // A fused product rounds once, so the rest has the sign of the true one.
    static __device__ V quotient(V a, V b)
    {
        const V nearest = rint(estimate(a, b));
        const V rest = fma(-nearest, b, a);

        return (b < 0 ? -rest : rest) < 0 ? nearest - 1 : nearest;
    }

    static __device__ V remainder(V a, V b)
    {
        return copysign(fma(-quotient(a, b), b, a), b);
    }
};

template <>
struct flooring<int64_t> : for_any_value {
    static __device__ bool holds(int64_t a, int64_t b)
    {
        return a == int(a) && b == int(b) && int(b) > 0;
    }

    // Below zero, floor(a / b) is ~(~a / b).
    static __device__ int quotient(int a, int b)
    {
        return int(unsigned(a ^ a >> 31) / unsigned(max(b, 1))) ^ a >> 31;
    }

    static __device__ int remainder(int a, int b)
    {
        return int(unsigned(a) - unsigned(quotient(a, b)) * unsigned(b));
    }
};

template <typename V>
struct short_cut<TD_OP_floor_divide, V> : flooring<V> {
    static __device__ V result(V a, V b)
    {
        return flooring<V>::quotient(a, b);
    }
};

template <typename V>
struct short_cut<TD_OP_remainder, V> : flooring<V> {
    static __device__ V result(V a, V b)
    {
        return flooring<V>::remainder(a, b);
    }
};

#endif
