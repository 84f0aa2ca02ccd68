// Every set of vector kernels that this processor can run, against scalar arithmetic in double.
#include <stdio.h>

#include "kernels/cpu/vector.h"
#include "kernels/step/sampling.h"
#include "tests/unit/suite.h"

// Enough rows for every size of tile, and a depth that is packed in two unequal runs.
enum {
    ROWS = 17,
    FEATURES = 64,
    DEPTH = TD_PACKED_DEPTH + 16
};

static const td_dtype dtypes[] = {TD_F32, TD_F16, TD_BF16};

// Multiples of 1/32 in [-4, 4), which every dtype holds exactly and whose sums here are exact.
static void fill(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(td_mix(seed << 32 | i) % 256) / 32 - 4;
    }
}

static float inputs[ROWS][DEPTH];
static float weights[FEATURES][DEPTH];
static float stored[FEATURES][DEPTH];

static void fill_operands(const td_vector_kernels *vector, td_dtype dtype)
{
    fill(inputs[0], sizeof inputs / sizeof(float), 1);
    fill(weights[0], sizeof weights / sizeof(float), 2);
    vector->narrow(stored, weights[0], dtype, sizeof weights / sizeof(float));
}

START_TEST(both_products)
{
    static float scratch[FEATURES * TD_PACKED_DEPTH];
    const td_vector_kernels *vector = td_vector_sets[_i];

    for (size_t d = 0; d < TD_COUNT(dtypes); d++) {
        fill_operands(vector, dtypes[d]);
        for (int rows = 1; rows <= ROWS; rows++) {
            float out[ROWS][FEATURES];
            float packed[ROWS][FEATURES];
            td_product product = {out[0], FEATURES, inputs[0], stored,  dtypes[d],
                                  rows,   FEATURES, DEPTH,     TD_PLAIN};
            int wrong = 0;

            for (int i = 0; i < ROWS * FEATURES; i++) {
                out[i / FEATURES][i % FEATURES] = packed[i / FEATURES][i % FEATURES] = 7;
            }
            vector->multiply(&product);
            product.out = packed[0];
            vector->multiply_packed(&product, scratch);
            for (int i = 0; i < ROWS * FEATURES; i++) {
                const int row = i / FEATURES;
                double sum = row < rows ? 0 : 7;

                for (int k = 0; k < DEPTH && row < rows; k++) {
                    sum += inputs[row][k] * weights[i % FEATURES][k];
                }
                wrong += out[row][i % FEATURES] != sum || packed[row][i % FEATURES] != sum;
            }
            ck_assert_msg(wrong == 0, "%d wrong of %d rows in %s", wrong, rows,
                          td_dtype_name(dtypes[d]));
        }
    }
}
END_TEST

static td_mixture mixture_of(float *out, const float *shares, td_dtype dtype, int rows)
{
    return (td_mixture){out, DEPTH, shares, DEPTH, stored, dtype, rows, FEATURES, DEPTH};
}

START_TEST(mix)
{
    static float mixed[ROWS][DEPTH];
    const td_vector_kernels *vector = td_vector_sets[_i];

    for (size_t d = 0; d < TD_COUNT(dtypes); d++) {
        fill_operands(vector, dtypes[d]);
        for (int rows = 1; rows <= ROWS; rows++) {
            const td_mixture mixture = mixture_of(mixed[0], inputs[0], dtypes[d], rows);
            int wrong = 0;

            memcpy(mixed, inputs, sizeof mixed);
            vector->mix(&mixture);
            for (int i = 0; i < ROWS * DEPTH; i++) {
                const int row = i / DEPTH;
                double sum = inputs[row][i % DEPTH];

                for (int f = 0; f < FEATURES && row < rows; f++) {
                    sum += inputs[row][f] * weights[f][i % DEPTH];
                }
                wrong += mixed[row][i % DEPTH] != sum;
            }
            ck_assert_msg(wrong == 0, "%d wrong of %d rows in %s", wrong, rows,
                          td_dtype_name(dtypes[d]));
        }
    }
}
END_TEST

// Thirds are inexact, so here the order of a sum shows in its bits.
START_TEST(a_row_mixes_to_the_same_bits_alone)
{
    static float together[ROWS][DEPTH];
    const td_vector_kernels *vector = td_vector_sets[_i];
    const td_mixture all = mixture_of(together[0], inputs[0], TD_BF16, ROWS);

    fill_operands(vector, TD_BF16);
    for (int i = 0; i < ROWS * DEPTH; i++) {
        inputs[i / DEPTH][i % DEPTH] /= 3;
    }
    memset(together, 0, sizeof together);
    vector->mix(&all);
    for (int row = 0; row < ROWS; row++) {
        float alone[DEPTH] = {0};
        const td_mixture one = mixture_of(alone, inputs[row], TD_BF16, 1);

        vector->mix(&one);
        ck_assert_mem_eq(alone, together[row], sizeof alone);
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

START_TEST(sum_logits)
{
    const td_vector_kernels *set = td_vector_sets[_i];
    double total = 0;
    double gaps = 0;
    double squares = 0;
    int above = 0;
    float x[37];

    fill(x, TD_COUNT(x), 3);
    x[4] = -3e38f;
    x[35] = x[7];
    x[36] = 5;
    for (size_t i = 0; i < TD_COUNT(x); i++) {
        const double gap = 5.0 - x[i];

        total += exp(-gap);
        gaps += exp(-gap) * gap;
        squares += exp(-gap) * gap * gap;
        above += x[i] > x[7];
    }

    const td_logit_sums sums = set->sum_logits(x, TD_COUNT(x), &x[7]);
    ck_assert_float_eq(sums.best, 5);
    ck_assert_double_eq_tol(sums.total, total, 1e-6 * total);
    ck_assert_double_eq_tol(sums.gaps, gaps, 1e-6 * gaps);
    ck_assert_double_eq_tol(sums.squares, squares, 1e-6 * squares);
    ck_assert_int_eq(sums.above, above);
    ck_assert_float_eq(set->sum_logits(x, TD_COUNT(x), NULL).total, sums.total);

    for (size_t i = 0; i < 3; i++) {
        x[34] = (float[]){NAN, INFINITY, -INFINITY}[i];
        ck_assert_float_nan(set->sum_logits(x, TD_COUNT(x), NULL).total);
    }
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
        float x[2048];
        float y[2048];

        for (size_t i = 0; i < TD_COUNT(x); i++) {
            x[i] = (float)i / 160 - 6.4f;
        }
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
        tcase_add_loop_test(cases, both_products, set, set + 1);
        tcase_add_loop_test(cases, mix, set, set + 1);
        tcase_add_loop_test(cases, a_row_mixes_to_the_same_bits_alone, set, set + 1);
        tcase_add_loop_test(cases, every_16_bit_value_widens_and_comes_back, set, set + 1);
        tcase_add_loop_test(cases, maximum_and_exponentiate, set, set + 1);
        tcase_add_loop_test(cases, sum_logits, set, set + 1);
        tcase_add_loop_test(cases, activations, set, set + 1);
        suite_add_tcase(suite, cases);
    }
    return suite;
}
