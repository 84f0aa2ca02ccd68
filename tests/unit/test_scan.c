// The pass over a checkpoint's tensors, against plain loops.
#include <math.h>

#include "engine/model/checkpoint/scan.h"
#include "kernels/cpu/vector.h"
#include "kernels/step/sampling.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

// Chunks end within rows, and one shape has rows that are longer than a chunk.
static const struct {
    size_t rows;
    size_t columns;
    td_dtype dtype;
    const char *dtype_name;
} matrices[] = {
    {3, 5, TD_F32, "F32"},      {71, 4099, TD_F32, "F32"},   {2, 300001, TD_F32, "F32"},
    {2003, 301, TD_F16, "F16"}, {67, 8205, TD_BF16, "BF16"},
};

static void write_matrix(int index, const float *values)
{
    const size_t count = matrices[index].rows * matrices[index].columns;
    const size_t size = count * td_dtype_size(matrices[index].dtype);
    char *header =
        td_format("{\"w\": {\"dtype\": \"%s\", \"shape\": [%zu, %zu], \"data_offsets\": [0, %zu]}}",
                  matrices[index].dtype_name, matrices[index].rows, matrices[index].columns, size);
    const uint64_t header_size = strlen(header);
    void *stored = td_alloc(1, size);
    FILE *file = scratch_create("file");

    td_best_vector_kernels()->narrow(stored, values, matrices[index].dtype, count);
    fwrite(&header_size, sizeof header_size, 1, file);
    fputs(header, file);
    fwrite(stored, 1, size, file);
    ck_assert_int_eq(fclose(file), 0);
    td_free(stored);
    td_free(header);
}

// Returns the largest magnitude.
static float scan_file(const td_square_sums *squares)
{
    td_shards shards = {0};
    td_error error;

    ck_assert_int_eq(td_shards_open_file(&shards, ".", "file", &error), TD_OK);
    ck_assert_int_eq(td_scan_tensors(&shards, squares, (td_readers){.threads = 3}, &error), TD_OK);

    const float largest = shards.tensors[0].largest;
    td_shards_close(&shards);
    return largest;
}

// All values are small integers, whose sums are exact.
START_TEST(sums_the_squares_of_each_output)
{
    const int index = _i / 2;
    const bool transposed = _i % 2;
    const size_t rows = matrices[index].rows;
    const size_t columns = matrices[index].columns;
    const size_t most = TD_MAX(rows, columns);
    const td_square_sums squares = {TD_NEW(float, most), TD_NEW(double, most), transposed};
    float *values = td_alloc(rows * columns, sizeof(float));
    double *expected = TD_NEW(double, most);

    for (size_t i = 0; i < most; i++) {
        squares.scales[i] = (float)(1 + i % 3);
    }
    for (size_t row = 0; row < rows; row++) {
        for (size_t column = 0; column < columns; column++) {
            const size_t i = row * columns + column;

            values[i] = i == rows * columns / 2 ? -9 : (float)(td_mix(i) % 7) - 3;
            expected[transposed ? column : row] +=
                squares.scales[transposed ? row : column] * values[i] * values[i];
        }
    }
    write_matrix(index, values);
    ck_assert_float_eq(scan_file(&squares), 9);
    ck_assert(memcmp(squares.sums, expected, most * sizeof *expected) == 0);

    values[rows * columns - 1] = -INFINITY;
    write_matrix(index, values);
    ck_assert_float_eq(scan_file(NULL), INFINITY);
    values[0] = -NAN;
    write_matrix(index, values);
    ck_assert_float_nan(scan_file(NULL));

    td_free(expected);
    td_free(values);
    td_free(squares.sums);
    td_free(squares.scales);
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("scan");
    TCase *tests = tcase_create("scan");

    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_loop_test(tests, sums_the_squares_of_each_output, 0, 2 * TD_COUNT(matrices));
    suite_add_tcase(suite, tests);
    return suite;
}
