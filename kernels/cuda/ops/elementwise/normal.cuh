// The Box-Muller transform in f64, as kernels/ops/formulas.h defines it. Its arguments have narrow
// ranges, so it takes half the instructions that the library's logarithm, sine and cosine would.
#ifndef TD_CUDA_OPS_ELEMENTWISE_NORMAL_CUH
#define TD_CUDA_OPS_ELEMENTWISE_NORMAL_CUH

#include "kernels/ops/formulas.h"

// Chebyshev fits in x^2, highest power first, to (atanh(x) / x - 1) / x^2 up to x = 0.172, and to
// (sin(x) / x - 1) / x^2 and (cos(x) - 1) / x^2 up to pi / 4.
static __constant__ double atanh_terms[] = {
    0.07308288210822216, 0.07665855673336495, 0.09091444716878758, 0.11111105565280363,
    0.14285714313000714, 0.19999999999949725, 0.3333333333333335};
static __constant__ double sine_terms[] = {1.5918129294866608e-10, -2.5051131845003624e-08,
                                           2.755731610255244e-06,  -0.00019841269836758574,
                                           0.008333333333330948,   -0.16666666666666666};
static __constant__ double cosine_terms[] = {-1.1382632425521717e-11,
                                             2.08761462684032e-09,
                                             -2.7557317271729793e-07,
                                             2.480158729876569e-05,
                                             -0.0013888888888887398,
                                             0.041666666666666664,
                                             -0.5};

template <int COUNT>
__device__ inline double polynomial(const double (&terms)[COUNT], double x)
{
    double sum = terms[0];

#pragma unroll
    for (int i = 1; i < COUNT; i++) {
        sum = fma(sum, x, terms[i]);
    }
    return sum;
}

// -log(u) / 2, for a normal u. Its significand m is within a factor of sqrt(2) of 1, and log(m) is
// 2 atanh((m - 1) / (m + 1)).
__device__ inline double minus_half_log(double u)
{
    constexpr int ROOT_OF_HALF = 0x3FE6A09E; // the high word
    const int exponent = (__double2hiint(u) - ROOT_OF_HALF) >> 20;
    const double m = __hiloint2double(__double2hiint(u) - exponent * (1 << 20), __double2loint(u));
    double rough;

    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(m + 1));

    const double error = fma(-rough, m + 1, 1.0);
    const double x = (m - 1) * fma(rough, fma(error, error, error), rough);
    const double half_log = fma(x * (x * x), polynomial(atanh_terms, x * x), x);
    return fma(double(exponent), -M_LN2 / 2, -half_log);
}

// Of a normal number or of zero, by one step of Halley's method.
__device__ inline double twice_root(double square)
{
    double rough;

    asm("rsqrt.approx.ftz.f64 %0, %1;"
        : "=d"(rough)
        : "d"(__hiloint2double(max(__double2hiint(square), 1 << 20), 0)));

    const double root = square * rough;
    const double error = fma(-root, rough, 1.0);
    return fma(root * error, fma(error, 0.75, 1.0), root + root);
}

// A sine is negative in the last two quarters of a turn.
__device__ inline double signed_by(unsigned quarters, double x)
{
    return __hiloint2double(__double2hiint(x) ^ (quarters << 30 & 1u << 31), __double2loint(x));
}

// Normal values number `index`, which is even, and the next.
__device__ inline double2 normal_pair(uint64_t state, int64_t index)
{
    constexpr double ROUNDER = 0x1.8p52; // leaves a whole number in the low bits of a sum
    constexpr double REST_OF_PI_2 = 6.123233995736766e-17;
    const double radius = twice_root(minus_half_log(1 - td_random_fraction(state, index, 53)));
    const double angle =
        __dmul_rn(2 * M_PI * 0x1p-53, double(td_random_word(state, index + 1) >> 11));

    const double rounded = fma(angle, M_2_PI, ROUNDER);
    const double x = fma(ROUNDER - rounded, REST_OF_PI_2, fma(ROUNDER - rounded, M_PI_2, angle));
    const double sine = fma(x * (x * x), polynomial(sine_terms, x * x), x);
    const double cosine = fma(x * x, polynomial(cosine_terms, x * x), 1.0);

    const unsigned quarters = __double2loint(rounded);
    return {signed_by(quarters + 1, radius * (quarters & 1 ? sine : cosine)),
            signed_by(quarters, radius * (quarters & 1 ? cosine : sine))};
}

#endif
