// The loops of vector.h, written once for every instruction set. lanes.h lists what a set defines.
#include <float.h>
#include <math.h>

#include "kernels/cpu/vector/products.h"
#include "kernels/cpu/vector/quantized.h"
#include "kernels/cpu/vector/strided.h"
#include "kernels/step/sampling.h"

INLINE vec choose(ints mask, vec chosen, vec otherwise)
{
    return (vec)((mask & (ints)chosen) | (~mask & (ints)otherwise));
}

// The last `count` < LANES values of an array, and then `filler`.
INLINE vec load_tail(const float *x, size_t count, float filler)
{
    vec value = splat(filler);

    memcpy(&value, x, count * sizeof(float));
    return value;
}

// The last `count` < LANES stored values of an array, and then zeros.
INLINE vec load_stored_tail(td_dtype dtype, const void *base, size_t index, size_t count)
{
    char tail[sizeof(vec)] = {0};

    memcpy(tail, (const char *)base + index * size_of(dtype), count * size_of(dtype));
    return load(dtype, tail, 0);
}

INLINE void widen_as(td_dtype dtype, float *out, const void *in, size_t count)
{
    size_t i = 0;

    for (; i + LANES <= count; i += LANES) {
        store(out + i, load(dtype, in, i));
    }
    if (i < count) {
        const vec value = load_stored_tail(dtype, in, i, count - i);

        memcpy(out + i, &value, (count - i) * sizeof(float));
    }
}

TARGET static void widen(float *out, const void *in, td_dtype dtype, size_t count)
{
    FOR_DTYPE(dtype, widen_as, out, in, count);
}

// Two vectors, as td_float_to_bf16 rounds them.
INLINE void store_bf16_pair(uint16_t *out, const vec values[2])
{
    typedef uint32_t bits __attribute__((vector_size(sizeof(vec))));
    typedef uint32_t pair __attribute__((vector_size(2 * sizeof(vec))));
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
    union {
        bits each[2];
        pair both;
    } rounded;

    UNROLL
    for (int i = 0; i < 2; i++) {
        const vec value = values[i];
        const bits high = (bits)value >> 16;
        const bits nearest = ((bits)value + 0x7FFF + (high & 1)) >> 16;

        rounded.each[i] = (bits)choose(value <= splat(INFINITY), (vec)nearest, (vec)(high | 0x40));
    }

    const halves packed = __builtin_convertvector(rounded.both, halves);
    memcpy(out, &packed, sizeof packed);
}

INLINE void store_half_pair(td_dtype dtype, uint16_t *out, const vec values[2])
{
    if (dtype == TD_BF16) {
        store_bf16_pair(out, values);
    } else {
        store_f16(out, values[0]);
        store_f16(out + LANES, values[1]);
    }
}

TARGET static void narrow(void *out, const float *in, td_dtype dtype, size_t count)
{
    uint16_t *halves = out;
    size_t i = 0;

    if (dtype == TD_F32) {
        memcpy(out, in, count * sizeof(float));
        return;
    }
    for (; i + PANEL <= count; i += PANEL) {
        store_half_pair(dtype, halves + i,
                        (vec[]){load(TD_F32, in, i), load(TD_F32, in, i + LANES)});
    }
    for (; i < count; i++) {
        halves[i] = dtype == TD_F16 ? td_float_to_f16(in[i]) : td_float_to_bf16(in[i]);
    }
}

INLINE void combine_pair(td_dtype dtype, td_dtype b_dtype, const td_half_arithmetic all, size_t at)
{
    vec results[2];

    UNROLL
    for (size_t v = 0; v < 2; v++) {
        const vec a = load(dtype, all.a, at + v * LANES);
        const vec b = load(b_dtype, all.b, at + v * LANES);

        results[v] = all.operation == '+'   ? a + b
                     : all.operation == '*' ? a * b
                     : all.operation == '-' ? a - b
                                            : a / b;
    }
    store_half_pair(dtype, (uint16_t *)all.out + at, results);
}

// The last pair of vectors may overlap the one before it.
INLINE void combine_as(td_dtype dtype, td_dtype b_dtype, const td_half_arithmetic all)
{
    if (all.count < PANEL) {
        float padded[3][PANEL] = {0};

        memcpy(padded[1], all.a, all.count * size_of(dtype));
        memcpy(padded[2], all.b, all.count * size_of(b_dtype));
        combine_pair(dtype, b_dtype,
                     (td_half_arithmetic){all.operation, .out = padded[0], padded[1], padded[2]},
                     0);
        memcpy(all.out, padded[0], all.count * size_of(dtype));
        return;
    }
    for (size_t at = 0; at + PANEL < all.count; at += PANEL) {
        combine_pair(dtype, b_dtype, all, at);
    }
    combine_pair(dtype, b_dtype, all, all.count - PANEL);
}

TARGET static void combine_halves(const td_half_arithmetic *all)
{
    if (all->dtype == TD_F16) {
        all->b_dtype == TD_F32 ? combine_as(TD_F16, TD_F32, *all)
                               : combine_as(TD_F16, TD_F16, *all);
    } else {
        all->b_dtype == TD_F32 ? combine_as(TD_BF16, TD_F32, *all)
                               : combine_as(TD_BF16, TD_BF16, *all);
    }
}

TARGET static float maximum(const float *x, size_t count)
{
    vec best = splat(-INFINITY);
    float result = -INFINITY;

    for (size_t i = 0; i < count; i += LANES) {
        const vec value =
            i + LANES <= count ? load(TD_F32, x, i) : load_tail(x + i, count - i, -INFINITY);

        best = choose(value > best, value, best);
    }
    for (int lane = 0; lane < LANES; lane++) {
        result = best[lane] > result ? best[lane] : result;
    }
    return result;
}

// Without their signs, floats are ordered as their bits are, with NaN above infinity.
INLINE ints larger_magnitude(ints best, vec value)
{
    const ints magnitude = (ints)value & 0x7FFFFFFF;

    return (ints)choose(magnitude > best, (vec)magnitude, (vec)best);
}

INLINE float largest_magnitude_as(td_dtype dtype, const void *x, size_t count)
{
    const size_t whole = count - count % LANES;
    ints best = larger_magnitude((ints){0}, load_stored_tail(dtype, x, whole, count - whole));
    int32_t result = 0;

    for (size_t i = 0; i < whole; i += LANES) {
        best = larger_magnitude(best, load(dtype, x, i));
    }
    for (int lane = 0; lane < LANES; lane++) {
        result = TD_MAX(result, best[lane]);
    }
    return td_bits_float((uint32_t)result);
}

TARGET static float largest_magnitude(const void *x, td_dtype dtype, size_t count)
{
    return FOR_DTYPE(dtype, largest_magnitude_as, x, count);
}

INLINE void add_squares_as(td_dtype dtype, float *sums, const void *x, float scale, size_t count)
{
    size_t i = 0;

    for (; i + LANES <= count; i += LANES) {
        const vec value = load(dtype, x, i);

        store(sums + i, multiply_add(value * scale, value, load(TD_F32, sums, i)));
    }
    if (i < count) {
        const vec value = load_stored_tail(dtype, x, i, count - i);
        const vec sum = multiply_add(value * scale, value, load_tail(sums + i, count - i, 0));

        memcpy(sums + i, &sum, (count - i) * sizeof(float));
    }
}

TARGET static void add_squares(float *sums, const void *x, td_dtype dtype, float scale,
                               size_t count)
{
    FOR_DTYPE(dtype, add_squares_as, sums, x, scale, count);
}

INLINE float sum_squares_as(td_dtype dtype, const void *x, const float *scales, size_t count)
{
    const size_t whole = count - count % LANES;
    const vec tail = load_stored_tail(dtype, x, whole, count - whole);
    vec sum = tail * load_tail(scales + whole, count - whole, 0) * tail;

    for (size_t i = 0; i < whole; i += LANES) {
        const vec value = load(dtype, x, i);

        sum = multiply_add(value * load(TD_F32, scales, i), value, sum);
    }
    return sum_lanes(sum);
}

TARGET static float sum_squares(const void *x, td_dtype dtype, const float *scales, size_t count)
{
    return FOR_DTYPE(dtype, sum_squares_as, x, scales, count);
}

// 2^x to about one part in 10^7, by a Taylor series around the nearest integer. It is 0 for NaN
// and below 2^-126, and stops growing at 2^127.
INLINE vec power_of_two(vec x)
{
    static const float terms[] = {1.5403530e-4f,
                                  1.3333558e-3f,
                                  9.6181291e-3f,
                                  5.5504109e-2f,
                                  2.4022651e-1f,
                                  6.9314718e-1f,
                                  1};
    const vec rounder = splat(0x1.8p23f);
    const ints normal = x >= splat(-126);
    const vec held = choose(normal, choose(x < splat(127), x, splat(127)), splat(0));
    const vec shifted = held + rounder;
    const vec fraction = held - (shifted - rounder);
    vec series = splat(terms[0]);

    UNROLL
    for (size_t i = 1; i < TD_COUNT(terms); i++) {
        series = multiply_add(series, fraction, splat(terms[i]));
    }
    return (vec)(normal & ((ints)series + ((ints)shifted - (ints)rounder) * (1 << 23)));
}

TARGET static float exponentiate(float *out, const float *x, float shift, float scale, size_t count)
{
    vec sum = {0};
    size_t i = 0;

    for (; i + LANES <= count; i += LANES) {
        const vec value = power_of_two((load(TD_F32, x, i) - shift) * scale);

        store(out + i, value);
        sum += value;
    }
    if (i < count) {
        const vec value = power_of_two((load_tail(x + i, count - i, NAN) - shift) * scale);

        memcpy(out + i, &value, (count - i) * sizeof(float));
        sum += value;
    }
    return sum_lanes(sum);
}

// The filler of the last vector has no weight, and is above nothing.
INLINE td_logit_sums sum_logits_as(bool spreads, const float *logits, size_t count, float ranked)
{
    const float best = maximum(logits, count);
    vec total = {0};
    vec gaps = {0};
    vec squares = {0};
    ints above = {0};

    for (size_t i = 0; i < count; i += LANES) {
        const vec logit = i + LANES <= count ? load(TD_F32, logits, i)
                                             : load_tail(logits + i, count - i, -FLT_MAX);
        const vec weight = power_of_two((logit - best) * TD_LOG2_E);

        total += multiply_add(logit, splat(0), weight); // NaN unless the logit is finite
        if (spreads) {
            const vec gap = (vec)((weight > splat(0)) & (ints)(best - logit));

            gaps = multiply_add(weight, gap, gaps);
            squares = multiply_add(weight * gap, gap, squares);
            above -= logit > splat(ranked);
        }
    }
    return (td_logit_sums){best, sum_lanes(total), sum_lanes(gaps), sum_lanes(squares),
                           (int32_t)sum_lanes(__builtin_convertvector(above, vec))};
}

TARGET static td_logit_sums sum_logits(const float *logits, size_t count, const float *ranked)
{
    return ranked ? sum_logits_as(true, logits, count, *ranked)
                  : sum_logits_as(false, logits, count, 0);
}

// x * sigmoid(gate)
INLINE vec gated(vec x, vec gate)
{
    return choose(gate < splat(-80), x * 0, x / (1 + power_of_two(gate * -TD_LOG2_E)));
}

// The chance that a normal variable is below x, to within 1e-7. The polynomial is fitted to the
// binary logarithm of the tail beyond |x|, which counts as 0 from 6 on.
INLINE vec normal_distribution(vec x)
{
    static const float terms[] = {5.34696073e-6f,  -2.87209023e-5f, -4.96581721e-4f, 7.49329058e-3f,
                                  -5.27575314e-2f, -0.459136695f,   -1.15111148f,    -1};
    const vec distance = (vec)((ints)x & 0x7FFFFFFF);
    vec logarithm = splat(terms[0]);

    UNROLL
    for (size_t i = 1; i < TD_COUNT(terms); i++) {
        logarithm = multiply_add(logarithm, distance, splat(terms[i]));
    }

    const vec tail = (vec)((distance < splat(6)) & (ints)power_of_two(logarithm));
    return choose(x < splat(0), tail, 1 - tail);
}

TARGET static void activate(float *x, td_activation activation, size_t count)
{
    for (size_t i = 0; i < count; i += LANES) {
        vec value = load(TD_F32, x, i);

        switch (activation) {
        case TD_GELU_TANH: // (1 + tanh(u)) / 2 = sigmoid(2u)
            value = gated(value, 1.5957691216f * value * (1 + 0.044715f * value * value));
            break;
        case TD_GELU:
            value *= normal_distribution(value);
            break;
        case TD_RELU:
            value = choose(value < splat(0), splat(0), value);
            break;
        case TD_SILU:
            value = gated(value, value);
            break;
        }
        store(x + i, value);
    }
}

#define VECTOR_KERNELS(name)                                                                       \
    {                                                                                              \
        name, is_supported, multiply, multiply_packed, mix, add_product, add_dot_products,         \
            combine_halves, widen, narrow, maximum, largest_magnitude, add_squares, sum_squares,   \
            exponentiate, sum_logits, activate, quantize, repack, dequantize, round_inputs,        \
            multiply_quantized                                                                     \
    }
