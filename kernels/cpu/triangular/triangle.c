// Calls OpenBLAS, or on a machine that lacks it the textbook's loops.
#include "kernels/cpu/triangular/triangle.h"

#define BAND 256 // rows of a system that OpenBLAS solves in one call

static double get(const td_matrix *matrix, int64_t row, int64_t column)
{
    const int64_t index = row * matrix->row_stride + column * matrix->column_stride;

    return matrix->dtype == TD_F64 ? ((const double *)matrix->data)[index]
                                   : ((const float *)matrix->data)[index];
}

static void set(const td_matrix *matrix, int64_t row, int64_t column, double value)
{
    const int64_t index = row * matrix->row_stride + column * matrix->column_stride;

    if (matrix->dtype == TD_F64) {
        ((double *)matrix->data)[index] = value;
    } else {
        ((float *)matrix->data)[index] = (float)value;
    }
}

static void factor_plainly(const td_matrix *a, int n)
{
    for (int row = 0; row < n && td_keep_going(); row++) {
        for (int column = 0; column <= row; column++) {
            double rest = get(a, row, column);

            for (int k = 0; k < column; k++) {
                rest -= get(a, row, k) * get(a, column, k);
            }
            set(a, row, column, column < row ? rest / get(a, column, column) : sqrt(rest));
        }
    }
}

// OpenBLAS does not stop at a NaN, as LAPACK's reference does. One always reaches its row's
// diagonal.
int td_factor_lower(const td_cpu_lane *lane, const td_matrix *a, int n)
{
    int info = 0;

    if (lane->has_blas) {
        info = td_blas_factor(a, n);
    } else {
        factor_plainly(a, n);
    }
    for (int i = 0; i < (info > 0 ? info : n); i++) {
        if (!(get(a, i, i) > 0)) {
            return i + 1;
        }
    }
    return info;
}

static void substitute_plainly(const td_blas_system *system)
{
    const td_matrix a = system->transposed ? td_transposed(system->triangle) : system->triangle;
    const bool backwards = system->upper != system->transposed;
    const int n = system->rows;

    for (int column = 0; column < system->columns; column++) {
        for (int step = 0; step < n && td_keep_going(); step++) {
            const int row = backwards ? n - 1 - step : step;
            const int first = backwards ? row + 1 : 0;
            double rest = get(&system->b, row, column);

            for (int k = first; k < first + step; k++) {
                rest -= get(&a, row, k) * get(&system->b, k, column);
            }
            set(&system->b, row, column, rest / get(&a, row, row));
        }
    }
}

// Subtracts from a band of rows what the `solved` rows from `known` on give it, and solves it.
static void substitute_band(const td_blas_system *system, int first, int rows, int known,
                            int solved)
{
    const td_matrix *stored = &system->triangle;
    const td_matrix a = system->transposed ? td_transposed(*stored) : *stored;
    const td_matrix *b = &system->b;
    td_blas_system band = *system;

    band.b = td_matrix_at(*b, first * b->row_stride);
    band.triangle = td_matrix_at(*stored, first * (stored->row_stride + 1));
    band.rows = rows;
    if (solved > 0) {
        td_blas_accumulate(&(td_blas_product){
            .sums = band.b.data,
            .stride = (int)b->row_stride,
            .dtype = b->dtype,
            .a = {td_matrix_at(a, first * a.row_stride + known * a.column_stride).data,
                  (int)stored->row_stride, system->transposed},
            .b = {td_matrix_at(*b, known * b->row_stride).data, (int)b->row_stride},
            .rows = rows,
            .depth = solved,
            .columns = system->columns,
            .subtracts = true,
        });
    }
    td_blas_solve(&band);
}

static void substitute_in_bands(const td_blas_system *system)
{
    const bool backwards = system->upper != system->transposed;
    const int n = system->rows;

    for (int solved = 0; solved < n && td_keep_going(); solved += BAND) {
        const int rows = TD_MIN(n - solved, BAND);

        substitute_band(system, backwards ? n - solved - rows : solved, rows,
                        backwards ? n - solved : 0, solved);
    }
}

void td_substitute(const td_cpu_lane *lane, const td_blas_system *system)
{
    if (lane->has_blas) {
        substitute_in_bands(system);
    } else {
        substitute_plainly(system);
    }
}
