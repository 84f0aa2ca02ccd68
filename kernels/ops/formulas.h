// What the elementwise ops compute, once for both back ends.
//
// A list is X(op, result), of `x` or of `a` and `b`. Those have the type V: float or double in a
// REAL list, and int64_t in an INTEGER one, where results wrap. `is_bool` says whether `x` was one.
// In C the lists need <tgmath.h>.
#ifndef TD_OPS_FORMULAS_H
#define TD_OPS_FORMULAS_H

#include "kernels/ops/convert.h"
#include "kernels/step/sampling.h"

// clang-format off

// gelu_tanh uses (1 + tanh(u)) / 2 = sigmoid(2u), in which nothing cancels.
#define TD_REAL_UNARY(X)                                                                           \
    X(gelu, x / 2 * (1 + erf(x * (V)M_SQRT1_2)))                                                   \
    X(gelu_tanh, x / (1 + exp((V)-1.5957691216057308 * x * (1 + (V)0.044715 * x * x))))            \
    X(relu, x < 0 ? 0 : x)                                                                         \
    X(silu, x / (1 + exp(-x)))                                                                     \
    X(sigmoid, 1 / (1 + exp(-x)))                                                                  \
    X(tanh, tanh(x))                                                                               \
    X(exp, exp(x))                                                                                 \
    X(log, log(x))                                                                                 \
    X(expm1, expm1(x))                                                                             \
    X(log1p, log1p(x))                                                                             \
    X(log2, td_is_power_of_two(x) ? logb(x) : log2(x))                                             \
    X(log10, log10(x))                                                                             \
    X(sqrt, sqrt(x))                                                                               \
    X(erf, erf(x))                                                                                 \
    X(sin, sin(x))                                                                                 \
    X(cos, cos(x))                                                                                 \
    X(abs, fabs(x))                                                                                \
    X(floor, floor(x))                                                                             \
    X(round, rint(x))                                                                              \
    X(neg, -x)

#define TD_INTEGER_UNARY(X)                                                                        \
    X(relu, x < 0 ? 0 : x)                                                                         \
    X(abs, x < 0 ? -(uint64_t)x : (uint64_t)x)                                                     \
    X(floor, x)                                                                                    \
    X(round, x)                                                                                    \
    X(bitwise_not, is_bool ? !x : ~x)                                                              \
    X(neg, -(uint64_t)x)

#define TD_REAL_BINARY(X)                                                                          \
    X(add, a + b)                                                                                  \
    X(sub, a - b)                                                                                  \
    X(mul, a * b)                                                                                  \
    X(div, a / b)                                                                                  \
    X(floor_divide, td_real_quotient(a, b))                                                        \
    X(remainder, td_real_remainder(a, b))                                                          \
    X(atan2, atan2(a, b))                                                                          \
    X(pow, b == 2 ? a * a : pow(a, b))                                                             \
    X(minimum, a < b || isnan(a) ? a : b)                                                          \
    X(maximum, a > b || isnan(a) ? a : b)

#define TD_INTEGER_BINARY(X)                                                                       \
    X(add, (uint64_t)a + (uint64_t)b)                                                              \
    X(sub, (uint64_t)a - (uint64_t)b)                                                              \
    X(mul, (uint64_t)a * (uint64_t)b)                                                              \
    X(floor_divide, td_integer_quotient(a, b))                                                     \
    X(remainder, td_integer_remainder(a, b))                                                       \
    X(bitwise_and, a & b)                                                                          \
    X(bitwise_or, a | b)                                                                           \
    X(bitwise_xor, a ^ b)                                                                          \
    X(pow, td_integer_power(a, b))                                                                 \
    X(minimum, a < b ? a : b)                                                                      \
    X(maximum, a > b ? a : b)

#define TD_COMPARISONS(X)                                                                          \
    X(eq, a == b)                                                                                  \
    X(ne, a != b)                                                                                  \
    X(lt, a < b)                                                                                   \
    X(le, a <= b)                                                                                  \
    X(gt, a > b)                                                                                   \
    X(ge, a >= b)

// clang-format on

TD_SHARED bool td_is_comparison(td_op_id op)
{
    return op >= TD_OP_eq && op <= TD_OP_ge;
}

TD_SHARED bool td_is_bitwise(td_op_id op)
{
    return op == TD_OP_bitwise_not || (op >= TD_OP_bitwise_and && op <= TD_OP_bitwise_xor);
}

// The dtype in which a binary op's inputs meet.
static inline td_dtype td_binary_dtype(const td_op_call *call)
{
    return td_is_comparison(call->op) ? td_result_dtype(call->inputs, 2) : call->outputs[0].dtype;
}

// CUDA's log2 of a double can miss the whole number that such a value has.
TD_SHARED bool td_is_power_of_two(double x)
{
    int exponent;

    return frexp(x, &exponent) == 0.5;
}

// A negative power is truncated, and so is 0 unless the base is 1 or -1.
TD_SHARED uint64_t td_integer_power(int64_t base, int64_t exponent)
{
    uint64_t square = (uint64_t)base;
    uint64_t result = exponent >= 0 || base == 1 || base == -1;

    for (uint64_t rest = (uint64_t)exponent; rest > 0; rest /= 2) {
        result *= rest % 2 ? square : 1;
        square *= square;
    }
    return result;
}

// ---- Division that rounds down, as in NumPy ----

// By 0, both are 0.
TD_SHARED int64_t td_integer_remainder(int64_t a, int64_t b)
{
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;

    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

TD_SHARED uint64_t td_integer_quotient(int64_t a, int64_t b)
{
    if (b == 0 || b == -1) {
        return (uint64_t)a * (uint64_t)b;
    }
    return (uint64_t)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

TD_SHARED double td_real_remainder(double a, double b)
{
    const double rest = fmod(a, b);

    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// fmod is exact, so this is right even where a / b rounds up to a whole number.
TD_SHARED double td_real_quotient(double a, double b)
{
    const double rest = fmod(a, b);
    const double whole = rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));

    return b == 0 ? a / b : whole == 0 ? copysign(0.0, a / b) : whole;
}

// ---- rand and randn ----

// A seed's words are SplitMix64's, from the state td_mix(seed).
TD_SHARED uint64_t td_random_word(uint64_t state, int64_t index)
{
    return td_mix(state + ((uint64_t)index + 1) * 0x9E3779B97F4A7C15u);
}

// The top bits of a word, as a fraction in [0, 1).
//
// randn makes two values of two fractions u and v of 53 bits, by the Box-Muller transform:
// sqrt(-2 log(1 - u)) times the cosine and the sine of 2 pi v. That is done in f64, so that the
// back ends' different logarithms and sines do not show in narrower results.
TD_SHARED double td_random_fraction(uint64_t state, int64_t index, int bits)
{
    return (double)(int64_t)(td_random_word(state, index) >> (64 - bits) << (53 - bits)) * 0x1p-53;
}

// rand takes no more bits than the dtype holds, so that nothing rounds up to 1.
TD_SHARED int td_significant_bits(td_dtype dtype)
{
    return dtype == TD_F64 ? 53 : dtype == TD_F32 ? 24 : dtype == TD_F16 ? 11 : 8;
}

// ---- adamw ----

typedef struct {
    double decay;     // what is left of the parameter
    double step_size; // with m's bias taken out
    double unbias;    // takes the bias out of the root of v
    double beta1;
    double beta2;
    double eps;
} td_adamw_terms;

TD_SHARED td_adamw_terms td_adamw_terms_at(double lr, int64_t step, double beta1, double beta2,
                                           double eps, double weight_decay)
{
    const td_adamw_terms terms = {
        1 - lr * weight_decay,
        lr / (1 - pow(beta1, (double)step)),
        1 / sqrt(1 - pow(beta2, (double)step)),
        beta1,
        beta2,
        eps,
    };
    return terms;
}

// f64 if any of the four inputs is, and else f32.
static inline td_dtype td_adamw_dtype(const td_op_call *call)
{
    td_dtype dtype = TD_F32;

    for (int i = 0; i < call->input_count; i++) {
        dtype = td_promote(dtype, call->inputs[i].dtype);
    }
    return dtype;
}

#define TD_ADAMW_UPDATE(V, terms, param, grad, m, v)                                               \
    do {                                                                                           \
        (m) = (V)(terms).beta1 * (m) + (V)(1 - (terms).beta1) * (grad);                            \
        (v) = (V)(terms).beta2 * (v) + (V)(1 - (terms).beta2) * (grad) * (grad);                   \
        (param) = (V)(terms).decay * (param) -                                                     \
                  (V)(terms).step_size * (m) / (sqrt(v) * (V)(terms).unbias + (V)(terms).eps);     \
    } while (0)

#endif
