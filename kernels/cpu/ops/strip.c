// One thread's matrix product. Tiles of the operands are converted to the sums' type, and then
// multiplied by OpenBLAS, or by our own loops where it is missing and for integers.
#include "kernels/cpu/blas.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"

#define TILE_DEPTH 256
#define TILE_COLUMNS 128

// Below this many multiplications, a call to OpenBLAS costs more than it saves.
#define BLAS_WORK 4096

int64_t td_strip_scratch(int64_t rows, int64_t depth, int64_t columns)
{
    return (rows + td_strip_stride(TD_MIN(columns, TILE_COLUMNS))) * TD_MIN(depth, TILE_DEPTH);
}

// Copies a tile into rows that are `stride` long, and clears their padding.
static void pack(const td_cpu_lane *lane, char *out, td_dtype dtype, int64_t stride,
                 const td_matrix *tile, int64_t rows, int64_t columns)
{
    const size_t size = td_dtype_size(dtype);
    td_run run;

    for (int64_t row = 0; row < rows; row++) {
        memset(out + (row * stride + columns) * size, 0, (stride - columns) * size);
        if (!td_is_transposed(tile)) {
            td_convert_run(lane, out + row * stride * size, dtype,
                           td_matrix_at(*tile, row * tile->row_stride).data, tile->dtype, columns);
        }
    }
    for (int64_t column = 0; td_is_transposed(tile) && column < columns; column++) {
        td_convert_run(lane, &run, dtype, td_matrix_at(*tile, column * tile->column_stride).data,
                       tile->dtype, rows);
        for (int64_t row = 0; row < rows; row++) {
            if (dtype == TD_F32) {
                ((float *)out)[row * stride + column] = run.f32[row];
            } else {
                memcpy(out + (row * stride + column) * size, &run.i64[row], sizeof run.i64[0]);
            }
        }
    }
}

// OpenBLAS reads a tile in place if it has the right type, and either way round.
static td_blas_operand blas_operand(const td_cpu_lane *lane, char *scratch, td_dtype dtype,
                                    const td_matrix *tile, int64_t rows, int64_t columns)
{
    const bool transposed = td_is_transposed(tile);
    const td_matrix stored = transposed ? td_transposed(*tile) : *tile;
    const int64_t length = transposed ? rows : columns;

    if (tile->dtype == dtype && stored.row_stride <= INT32_MAX / TD_RUN) {
        return (td_blas_operand){tile->data, (int)TD_MAX(stored.row_stride, length), transposed};
    }
    pack(lane, scratch, dtype, length, &stored, transposed ? columns : rows, length);
    return (td_blas_operand){scratch, (int)length, transposed};
}

// Integers wrap, so they are multiplied without a sign.
#define DEFINE_MIX(name, type)                                                                     \
    static void name(type *restrict sums, const type *restrict shares,                             \
                     const type *restrict values, int64_t count, int64_t size)                     \
    {                                                                                              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            for (int64_t first = 0; first < size; first += 16) {                                   \
                for (int64_t j = 0; j < 16; j++) {                                                 \
                    sums[first + j] += shares[i] * values[i * size + first + j];                   \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_MIX(mix_doubles, double)
DEFINE_MIX(mix_integers, uint64_t)

// Adds a tile's product to sums whose rows are `stride` apart.
static void add_tile(const td_cpu_lane *lane, const td_strip *tile, int64_t stride, char *scratch)
{
    const size_t size = td_dtype_size(tile->dtype);
    const int64_t width = td_strip_stride(tile->columns);
    char *a = scratch;
    char *b = a + tile->rows * tile->depth * size;

    if (lane->has_blas && tile->dtype != TD_I64 &&
        tile->rows * tile->depth * tile->columns >= BLAS_WORK) {
        td_blas_accumulate(&(td_blas_product){
            .sums = tile->sums,
            .stride = (int)stride,
            .dtype = tile->dtype,
            .a = blas_operand(lane, a, tile->dtype, &tile->a, tile->rows, tile->depth),
            .b = blas_operand(lane, b, tile->dtype, &tile->b, tile->depth, tile->columns),
            .rows = (int)tile->rows,
            .depth = (int)tile->depth,
            .columns = (int)tile->columns,
        });
        return;
    }
    pack(lane, a, tile->dtype, tile->depth, &tile->a, tile->rows, tile->depth);
    pack(lane, b, tile->dtype, width, &tile->b, tile->depth, tile->columns);
    for (int64_t row = 0; row < tile->rows; row++) {
        void *sums = (char *)tile->sums + row * stride * size;
        const void *shares = a + row * tile->depth * size;

        if (tile->dtype == TD_F32) {
            lane->vector->mix(&(td_mixture){.out = sums,
                                            .shares = shares,
                                            .values = b,
                                            .dtype = TD_F32,
                                            .rows = 1,
                                            .count = (int)tile->depth,
                                            .size = (int)width});
        } else if (tile->dtype == TD_F64) {
            mix_doubles(sums, shares, (const double *)b, tile->depth, width);
        } else {
            mix_integers(sums, shares, (const uint64_t *)b, tile->depth, width);
        }
    }
}

void td_accumulate_strip(const td_cpu_lane *lane, const td_strip *strip, void *scratch)
{
    const size_t size = td_dtype_size(strip->dtype);
    const int64_t stride = td_strip_stride(strip->columns);

    for (int64_t column = 0; column < strip->columns; column += TILE_COLUMNS) {
        for (int64_t k = 0; k < strip->depth; k += TILE_DEPTH) {
            const td_strip tile = {
                .sums = (char *)strip->sums + column * size,
                .dtype = strip->dtype,
                .a = td_matrix_at(strip->a, k * strip->a.column_stride),
                .b = td_matrix_at(strip->b,
                                  k * strip->b.row_stride + column * strip->b.column_stride),
                .rows = strip->rows,
                .depth = TD_MIN(strip->depth - k, TILE_DEPTH),
                .columns = TD_MIN(strip->columns - column, TILE_COLUMNS),
            };

            if (!td_keep_going()) {
                return;
            }
            add_tile(lane, &tile, stride, scratch);
        }
    }
}

void td_multiply_strip(const td_cpu_lane *lane, const td_strip *strip, void *scratch)
{
    memset(strip->sums, 0,
           strip->rows * td_strip_stride(strip->columns) * td_dtype_size(strip->dtype));
    td_accumulate_strip(lane, strip, scratch);
}

void td_activate_sums(const td_cpu_lane *lane, void *sums, td_dtype dtype, td_activation activation,
                      int64_t count)
{
    double *wide = sums;

    if (dtype == TD_F32) {
        lane->vector->activate(sums, activation, (size_t)td_strip_stride(count));
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        wide[i] = td_activate_f64(wide[i], activation);
    }
}
