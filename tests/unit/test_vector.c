// Every set of vector kernels that this processor can run, against scalar arithmetic in double.
#include <stdio.h>

#include "kernels/cpu/vector.h"
#include "kernels/step/sampling.h"
#include "tests/unit/suite.h"

enum {
    ROWS = 9,
    FEATURES = 12,
    DEPTH = 80
};

static const td_dtype dtypes[] = {TD_F32, TD_F16, TD_BF16};

// Multiples of 1/32 in [-4, 4), which every dtype holds exactly and whose sums here are exact.
static void fill(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(td_mix(seed << 32 | i) % 256) / 32 - 4;
    }
}

START_TEST(multiply_and_mix)
{
    const td_vector_kernels *vector = td_vector_sets[_i];
    float x[ROWS][DEPTH];
    float weights[FEATURES][DEPTH];
    float stored[FEATURES][DEPTH];

    fill(x[0], sizeof x / sizeof(float), 1);
    fill(weights[0], sizeof weights / sizeof(float), 2);
    for (size_t d = 0; d < TD_COUNT(dtypes); d++) {
        vector->narrow(stored, weights[0], dtypes[d], sizeof weights / sizeof(float));
        for (int rows = 1; rows <= ROWS; rows++) {
            float out[ROWS][FEATURES] = {0};

            vector->multiply(
                &(td_product){out[0], FEATURES, x[0], stored, dtypes[d], rows, FEATURES, DEPTH});
            for (int i = 0; i < ROWS * FEATURES; i++) {
                double sum = 0;

                for (int k = 0; k < DEPTH && i / FEATURES < rows; k++) {
                    sum += x[i / FEATURES][k] * weights[i % FEATURES][k];
                }
                ck_assert_double_eq(out[i / FEATURES][i % FEATURES], sum);
            }
        }

        float mixed[DEPTH];
        memcpy(mixed, x[1], sizeof mixed);
        vector->mix(mixed, x[0], stored, dtypes[d], FEATURES, DEPTH);
        for (int k = 0; k < DEPTH; k++) {
            double sum = x[1][k];

            for (int f = 0; f < FEATURES; f++) {
                sum += x[0][f] * weights[f][k];
            }
            ck_assert_double_eq(mixed[k], sum);
        }
    }
}
END_TEST

// The count is odd, so that the tail is taken too.
START_TEST(every_16_bit_value_widens_and_comes_back)
{
    static uint16_t halves[0xFFFF];
    static uint16_t back[0xFFFF];
    static float wide[0xFFFF];

    for (size_t i = 0; i < TD_COUNT(halves); i++) {
        halves[i] = (uint16_t)(0xFFFF - i);
    }
    for (size_t d = 1; d < TD_COUNT(dtypes); d++) {
        size_t wrong = 0;

        td_vector_sets[_i]->widen(wide, halves, dtypes[d], TD_COUNT(halves));
        td_vector_sets[_i]->narrow(back, wide, dtypes[d], TD_COUNT(halves));
        for (size_t i = 0; i < TD_COUNT(halves); i++) {
            const float expected =
                dtypes[d] == TD_F16 ? td_f16_to_float(halves[i]) : td_bf16_to_float(halves[i]);

            wrong +=
                isnan(expected) ? !isnan(wide[i]) : wide[i] != expected || back[i] != halves[i];
        }
        ck_assert_uint_eq(wrong, 0);
    }
}
END_TEST

START_TEST(maximum_and_exponentiate)
{
    float x[37];
    float out[38] = {[37] = 7};
    double sum = 0;

    fill(x, TD_COUNT(x), 3);
    x[3] = NAN;
    x[4] = -INFINITY;
    x[36] = 5;
    ck_assert_float_eq(td_vector_sets[_i]->maximum(x, TD_COUNT(x)), 5);

    const float total = td_vector_sets[_i]->exponentiate(out, x, 5, 3, TD_COUNT(x));
    for (size_t i = 0; i < TD_COUNT(x); i++) {
        const double expected = isnan(x[i]) ? 0 : exp2((x[i] - 5.0) * 3);

        ck_assert(fabs(out[i] - expected) <= 3e-7 * expected);
        sum += expected;
    }
    ck_assert_double_eq_tol(total, sum, 1e-6);
    ck_assert_float_eq(out[37], 7);
}
END_TEST

static double activated(double x, td_activation activation)
{
    switch (activation) {
    case TD_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case TD_GELU:
        return x / 2 * (1 + erf(x / sqrt(2)));
    case TD_RELU:
        return fmax(x, 0);
    default:
        return x / (1 + exp(-x));
    }
}

START_TEST(activations)
{
    for (td_activation activation = TD_GELU_TANH; activation <= TD_SILU; activation++) {
        float x[64];
        float y[64];

        fill(x, TD_COUNT(x), 4);
        x[0] = -1e4f;
        x[1] = 1e4f;
        memcpy(y, x, sizeof x);
        td_vector_sets[_i]->activate(y, activation, TD_COUNT(y));
        for (size_t i = 0; i < TD_COUNT(x); i++) {
            ck_assert_double_eq_tol(y[i], activated(x[i], activation), 1e-6);
        }
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("vector");

    for (int set = 0; td_vector_sets[set]; set++) {
        if (!td_vector_sets[set]->is_supported()) {
            printf("Skipped: the %s kernels, which this processor cannot run.\n",
                   td_vector_sets[set]->name);
            continue;
        }

        TCase *cases = tcase_create(td_vector_sets[set]->name);
        tcase_add_loop_test(cases, multiply_and_mix, set, set + 1);
        tcase_add_loop_test(cases, every_16_bit_value_widens_and_comes_back, set, set + 1);
        tcase_add_loop_test(cases, maximum_and_exponentiate, set, set + 1);
        tcase_add_loop_test(cases, activations, set, set + 1);
        suite_add_tcase(suite, cases);
    }
    return suite;
}
