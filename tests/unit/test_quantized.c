// The quantized formats, in every set of vector kernels that this processor can run.
#include <stdio.h>

#include "kernels/cpu/vector.h"
#include "kernels/step/sampling.h"
#include "tests/unit/suite.h"

// Enough rows for every size of tile.
enum {
    ROWS = 15,
    FEATURES = 64,
    DEPTH = 192
};

static const td_weight_format formats[] = {TD_INT4_32, TD_INT8_64, TD_INT4_32_OFFSET, TD_INT8_32,
                                           TD_INT8_16_OFFSET};

static uint32_t blocks[FEATURES * DEPTH];
static float weights[FEATURES][DEPTH];
static float inputs[ROWS][DEPTH];

static float bell_shaped(uint64_t seed)
{
    const uint64_t bits = td_mix(seed);
    int sum = 0;

    for (int i = 0; i < 8; i++) {
        sum += (int)(bits >> 8 * i & 255);
    }
    return (float)(sum - 1020) / 209;
}

static void fill(float *values, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++) {
        values[i] = bell_shaped(seed << 32 | i);
    }
}

static td_weight matrix_in(td_weight_format format)
{
    return (td_weight){blocks, FEATURES, DEPTH, format};
}

static td_quantized_row row_in(td_weight_format format, int row)
{
    return (td_quantized_row){format, (char *)blocks + td_block_start(format, DEPTH, row, 0),
                              row % TD_TILE_FEATURES};
}

// Any levels, with scales and offsets that f16 holds exactly.
static void repack_random_weights(const td_vector_kernels *vector, td_weight_format format)
{
    for (int row = 0; row < FEATURES; row++) {
        td_levels given;

        for (int i = 0; i < DEPTH; i++) {
            const uint64_t group = td_mix(row * DEPTH + i / td_group_size(format));
            const float scale = (float)((int)(group % 64) - 32) / 1024;
            const float offset = td_has_offsets(format) ? (float)(group >> 58) / 64 : 0;

            given.levels[i] =
                (int)(td_mix(group + i) >> (64 - td_code_bits(format))) - td_zero_code(format);
            given.scales[i / TD_LEVELS_PER_SCALE] = scale;
            given.offsets[i / TD_LEVELS_PER_SCALE] = offset;
            weights[row][i] = scale * (float)given.levels[i] + offset;
        }
        vector->repack(row_in(format, row), &given, DEPTH);
    }
}

static void multiply(const td_vector_kernels *vector, float *out, td_weight_format format,
                     int first, int rows)
{
    static float rounded[ROWS][DEPTH];

    for (int row = 0; row < rows; row++) {
        vector->round_inputs(rounded[row], inputs[first + row], format, DEPTH);
    }
    vector->multiply_quantized(
        &(td_product){out, FEATURES, rounded[0], blocks, TD_F32, rows, FEATURES, DEPTH, format});
}

START_TEST(repacked_values_come_back_exactly)
{
    for (size_t f = 0; f < TD_COUNT(formats); f++) {
        float values[DEPTH];
        int wrong = 0;

        repack_random_weights(td_vector_sets[_i], formats[f]);
        for (int row = 0; row < FEATURES; row++) {
            td_vector_sets[_i]->dequantize(values, matrix_in(formats[f]), row);
            for (int i = 0; i < DEPTH; i++) {
                wrong += values[i] != weights[row][i];
            }
        }
        ck_assert_msg(wrong == 0, "%d wrong in format %d", wrong, formats[f]);
    }
}
END_TEST

// An input is off by at most half of a 32,767th of its group's largest, which is below 5.
START_TEST(the_product_is_off_only_by_the_rounding_of_inputs)
{
    fill(inputs[0], sizeof inputs / sizeof(float), 1);
    memset(inputs[3], 0, 64 * sizeof(float));
    for (size_t f = 0; f < TD_COUNT(formats); f++) {
        float out[ROWS][FEATURES];
        int wrong = 0;

        repack_random_weights(td_vector_sets[_i], formats[f]);
        multiply(td_vector_sets[_i], out[0], formats[f], 0, ROWS);
        for (int i = 0; i < ROWS * FEATURES; i++) {
            double sum = 0;
            double limit = 0;

            for (int k = 0; k < DEPTH; k++) {
                sum += (double)inputs[i / FEATURES][k] * weights[i % FEATURES][k];
                limit += fabsf(weights[i % FEATURES][k]) * 2.5 / INT16_MAX;
            }
            wrong += !(fabs(out[i / FEATURES][i % FEATURES] - sum) <= limit);
        }
        ck_assert_msg(wrong == 0, "%d wrong in format %d", wrong, formats[f]);
    }
}
END_TEST

START_TEST(a_row_has_the_same_bits_alone)
{
    fill(inputs[0], sizeof inputs / sizeof(float), 2);
    for (size_t f = 0; f < TD_COUNT(formats); f++) {
        float together[ROWS][FEATURES];
        float alone[ROWS][FEATURES];

        repack_random_weights(td_vector_sets[_i], formats[f]);
        multiply(td_vector_sets[_i], together[0], formats[f], 0, ROWS);
        for (int row = 0; row < ROWS; row++) {
            multiply(td_vector_sets[_i], alone[row], formats[f], row, 1);
        }
        ck_assert_mem_eq(alone, together, sizeof alone);
    }
}
END_TEST

START_TEST(an_input_that_is_not_finite_shows_in_every_feature)
{
    float out[3][FEATURES];

    fill(inputs[0], sizeof inputs / sizeof(float), 3);
    inputs[0][70] = NAN;
    inputs[1][5] = -INFINITY;
    inputs[2][100] = 1e30f;
    repack_random_weights(td_vector_sets[_i], TD_INT4_32);
    multiply(td_vector_sets[_i], out[0], TD_INT4_32, 0, 3);
    for (int i = 0; i < FEATURES; i++) {
        ck_assert(!isfinite(out[0][i]) && !isfinite(out[1][i]) && isfinite(out[2][i]));
    }
}
END_TEST

static void quantize_weights(const td_vector_kernels *vector, td_weight_format format)
{
    for (int row = 0; row < FEATURES; row++) {
        vector->quantize(row_in(format, row), weights[row], DEPTH);
    }
}

// The usual way sends the extreme value to the lowest level, and rounds.
static double error_without_a_search(td_weight_format format, const float *group)
{
    const float zero = (float)td_zero_code(format);
    const float scale = td_extreme_value(format, group) / -zero;
    double error = 0;

    for (int i = 0; i < td_group_size(format); i++) {
        error += pow(group[i] - scale * fminf(roundf(group[i] / scale), zero - 1), 2);
    }
    return error;
}

START_TEST(the_search_lowers_the_error_and_finds_the_same_codes_in_every_set)
{
    static uint32_t first[TD_COUNT(blocks)];

    fill(weights[0], sizeof weights / sizeof(float), 4);
    for (size_t f = 0; f < 2; f++) {
        double searched = 0;
        double usual = 0;

        quantize_weights(td_best_vector_kernels(), formats[f]);
        memcpy(first, blocks, sizeof first);
        quantize_weights(td_vector_sets[_i], formats[f]);
        ck_assert_mem_eq(first, blocks, sizeof first);
        for (int i = 0; i < FEATURES * DEPTH; i++) {
            const float *value = &weights[i / DEPTH][i % DEPTH];

            searched +=
                pow(*value - td_quantized_value(matrix_in(formats[f]), i / DEPTH, i % DEPTH), 2);
            usual += i % td_group_size(formats[f]) ? 0 : error_without_a_search(formats[f], value);
        }
        ck_assert_double_lt(searched, 0.93 * usual);
    }
}
END_TEST

// A scale's last place is worth 2^-24 at least.
START_TEST(groups_of_any_magnitude_are_quantized)
{
    static const float magnitudes[] = {0, 1e-42f, 1e-9f, 3e-7f, 1e-5f, 1, TD_F16_MAX / 5};

    for (size_t m = 0; m < 2 * TD_COUNT(magnitudes); m++) {
        const td_weight_format format = formats[m % 2];
        const float magnitude = magnitudes[m / 2];
        const float limit =
            (6 * magnitude / (float)td_zero_code(format)) + 0x1p-25f * (float)td_zero_code(format);
        int wrong = 0;

        fill(weights[0], DEPTH, 5);
        for (int i = 0; i < DEPTH; i++) {
            weights[0][i] *= magnitude;
        }
        td_vector_sets[_i]->quantize(row_in(format, 0), weights[0], DEPTH);
        for (int i = 0; i < DEPTH; i++) {
            wrong += !(fabsf(td_quantized_value(matrix_in(format), 0, i) - weights[0][i]) <= limit);
        }
        ck_assert_msg(wrong == 0, "%d wrong near %g in format %d", wrong, magnitude, format);
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("quantized");

    for (int set = 0; td_vector_sets[set]; set++) {
        if (!td_vector_sets[set]->is_supported()) {
            printf("Skipped: the %s kernels, which this processor cannot run.\n",
                   td_vector_sets[set]->name);
            continue;
        }

        TCase *cases = tcase_create(td_vector_sets[set]->name);
        tcase_add_loop_test(cases, repacked_values_come_back_exactly, set, set + 1);
        tcase_add_loop_test(cases, the_product_is_off_only_by_the_rounding_of_inputs, set, set + 1);
        tcase_add_loop_test(cases, a_row_has_the_same_bits_alone, set, set + 1);
        tcase_add_loop_test(cases, an_input_that_is_not_finite_shows_in_every_feature, set,
                            set + 1);
        tcase_add_loop_test(
            cases, the_search_lowers_the_error_and_finds_the_same_codes_in_every_set, set, set + 1);
        tcase_add_loop_test(cases, groups_of_any_magnitude_are_quantized, set, set + 1);
        suite_add_tcase(suite, cases);
    }
    return suite;
}
