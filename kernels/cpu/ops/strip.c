// One thread's matrix product, a tile at a time. Sums in f32 use the vector kernels, which read
// the operands in place where they can. Those in f64 use OpenBLAS, or else plain loops, as integers
// do.
#include "kernels/cpu/blas.h"
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"

#define TILE_DEPTH 256
#define TILE_COLUMNS 128

// Few rows do not repay a copy of b, and are bound by reading it. Their tiles run along its rows.
#define LONG_DEPTH 4096
#define SHORT_DEPTH 16

// Added to the rows of a copy of b, so that they do not compete for the same sets of the cache.
#define SKEW 16

// Below this many multiplications, a call to OpenBLAS costs more than it saves.
#define BLAS_WORK 4096

int64_t td_strip_scratch(int64_t rows, int64_t depth, int64_t columns)
{
    const int64_t width = td_strip_stride(TD_MIN(columns, TILE_COLUMNS)) + SKEW;

    return TD_MAX((rows + width) * TD_MIN(depth, TILE_DEPTH),
                  TD_MIN(rows, TD_FEW_ROWS) * TD_MIN(depth, LONG_DEPTH));
}

static void pack_transposed(const td_cpu_lane *lane, char *out, td_dtype dtype, int64_t stride,
                            const td_matrix *tile, int64_t rows, int64_t columns)
{
    enum {
        AT_A_TIME = 8
    };
    const size_t size = td_dtype_size(dtype);
    double converted[AT_A_TIME * TILE_DEPTH];

    for (int64_t row = 0; row < rows; row += TILE_DEPTH) {
        for (int64_t column = 0; column < columns; column += AT_A_TIME) {
            const td_matrix corner = td_matrix_at(*tile, column * tile->column_stride + row);
            td_turn turn = {out + (row * stride + column) * size,
                            stride,
                            corner.data,
                            tile->column_stride,
                            TD_MIN(columns - column, AT_A_TIME),
                            TD_MIN(rows - row, TILE_DEPTH),
                            size};

            for (int64_t i = 0; tile->dtype != dtype && i < turn.rows; i++) {
                td_convert_run(lane, (char *)converted + i * turn.columns * size, dtype,
                               td_matrix_at(corner, i * tile->column_stride).data, tile->dtype,
                               turn.columns);
                turn.in = converted;
                turn.in_stride = turn.columns;
            }
            td_transpose_tile(&turn);
        }
    }
}

// Copies a tile into rows that are `stride` long, and clears their padding.
static void pack(const td_cpu_lane *lane, char *out, td_dtype dtype, int64_t stride,
                 const td_matrix *tile, int64_t rows, int64_t columns)
{
    static const double zeros[16];
    const int64_t size = (int64_t)td_dtype_size(dtype);
    const int64_t padded = TD_MIN(td_strip_stride(columns), stride);

    td_copy_blocks(&(td_blocks){out + columns * size, stride * size, zeros, 0, rows,
                                (padded - columns) * size, NULL});
    if (td_is_transposed(tile)) {
        pack_transposed(lane, out, dtype, stride, tile, rows, columns);
    } else if (tile->dtype == dtype) {
        td_copy_blocks(&(td_blocks){out, stride * size, tile->data, tile->row_stride * size, rows,
                                    columns * size, NULL});
    } else {
        for (int64_t row = 0; row < rows; row++) {
            td_convert_run(lane, out + row * stride * size, dtype,
                           td_matrix_at(*tile, row * tile->row_stride).data, tile->dtype, columns);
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

// These add a tile's product to sums whose rows are `stride` apart.
typedef void tile_adder(const td_cpu_lane *lane, const td_strip *tile, int64_t stride,
                        char *scratch);

// All but b.
static td_strided_product product_of(const td_cpu_lane *lane, const td_strip *tile, int64_t stride,
                                     char *scratch)
{
    const bool is_in_place = tile->a.dtype == TD_F32 && !td_is_transposed(&tile->a);

    if (!is_in_place) {
        pack(lane, scratch, TD_F32, tile->depth, &tile->a, tile->rows, tile->depth);
    }
    return (td_strided_product){
        .out = tile->sums,
        .out_stride = (size_t)stride,
        .a = is_in_place ? tile->a.data : scratch,
        .a_stride = (size_t)(is_in_place ? tile->a.row_stride : tile->depth),
        .rows = (int)tile->rows,
        .depth = (int)tile->depth,
        .columns = (int)tile->columns,
    };
}

static void add_in_place(const td_cpu_lane *lane, const td_strip *tile, int64_t stride,
                         char *scratch)
{
    td_strided_product product = product_of(lane, tile, stride, scratch);
    const bool is_transposed = td_is_transposed(&tile->b);

    product.b = tile->b.data;
    product.b_stride = (size_t)(is_transposed ? tile->b.column_stride : tile->b.row_stride);
    product.dtype = tile->b.dtype;
    (is_transposed ? lane->vector->add_dot_products : lane->vector->add_product)(&product);
}

static void add_floats(const td_cpu_lane *lane, const td_strip *tile, int64_t stride, char *scratch)
{
    char *b = scratch + tile->rows * tile->depth * sizeof(float);

    if (tile->b.dtype == TD_F32 && !td_is_transposed(&tile->b) && tile->columns % 16 == 0 &&
        tile->b.row_stride <= TD_RUN && tile->b.row_stride % 64 != 0) {
        add_in_place(lane, tile, stride, scratch); // its rows are near each other, and skewed
        return;
    }

    td_strided_product product = product_of(lane, tile, stride, scratch);
    product.columns = (int)td_strip_stride(tile->columns);
    product.b = b;
    product.b_stride = (size_t)product.columns | SKEW;
    product.dtype = TD_F32;
    pack(lane, b, TD_F32, (int64_t)product.b_stride, &tile->b, tile->depth, tile->columns);
    lane->vector->add_product(&product);
}

static void add_wide(const td_cpu_lane *lane, const td_strip *tile, int64_t stride, char *scratch)
{
    const size_t size = td_dtype_size(tile->dtype);
    const int64_t width = td_strip_stride(tile->columns);
    char *a = scratch;
    char *b = a + tile->rows * tile->depth * size;

    if (lane->has_blas && tile->dtype == TD_F64 &&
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

        if (tile->dtype == TD_F64) {
            mix_doubles(sums, shares, (const double *)b, tile->depth, width);
        } else {
            mix_integers(sums, shares, (const uint64_t *)b, tile->depth, width);
        }
    }
}

// The depths from `k` and the columns from `column` on, up to so many of each.
static td_strip part_of(const td_strip *strip, int64_t k, int64_t depth, int64_t column,
                        int64_t columns)
{
    return (td_strip){
        .sums = (char *)strip->sums + column * td_dtype_size(strip->dtype),
        .dtype = strip->dtype,
        .a = td_matrix_at(strip->a, k * strip->a.column_stride),
        .b = td_matrix_at(strip->b, k * strip->b.row_stride + column * strip->b.column_stride),
        .rows = strip->rows,
        .depth = TD_MIN(strip->depth - k, depth),
        .columns = TD_MIN(strip->columns - column, columns),
    };
}

typedef struct {
    tile_adder *add;
    int64_t depth;
    int64_t columns;
} tiling;

static void add_tiles(const td_cpu_lane *lane, const td_strip *strip, int64_t stride, tiling tiles,
                      char *scratch)
{
    for (int64_t column = 0; column < strip->columns; column += tiles.columns) {
        for (int64_t k = 0; k < strip->depth && td_keep_going(); k += tiles.depth) {
            const td_strip tile = part_of(strip, k, tiles.depth, column, tiles.columns);

            tiles.add(lane, &tile, stride, scratch);
        }
    }
}

static bool reads_b_in_place(const td_strip *strip)
{
    const td_matrix *b = &strip->b;

    return strip->dtype == TD_F32 && strip->rows <= TD_FEW_ROWS && td_is_float(b->dtype) &&
           b->dtype != TD_F64 && b->row_stride <= INT32_MAX;
}

void td_accumulate_strip(const td_cpu_lane *lane, const td_strip *strip, void *scratch)
{
    const int64_t stride = td_strip_stride(strip->columns);
    td_strip rest = *strip;

    // What is left of b's rows after whole vectors is copied and padded, like any other tile.
    if (reads_b_in_place(strip) && td_is_transposed(&strip->b)) {
        const td_strip whole = part_of(strip, 0, strip->depth / 16 * 16, 0, strip->columns);

        add_tiles(lane, &whole, stride, (tiling){add_in_place, LONG_DEPTH, TD_RUN}, scratch);
        rest = part_of(strip, whole.depth, strip->depth, 0, strip->columns);
    } else if (reads_b_in_place(strip)) {
        const td_strip whole = part_of(strip, 0, strip->depth, 0, strip->columns / 16 * 16);
        const int64_t depth = whole.columns > TILE_COLUMNS ? SHORT_DEPTH : 4 * SHORT_DEPTH;

        add_tiles(lane, &whole, stride, (tiling){add_in_place, depth, TD_RUN}, scratch);
        rest = part_of(strip, 0, strip->depth, whole.columns, strip->columns);
    }
    add_tiles(lane, &rest, stride,
              (tiling){strip->dtype == TD_F32 ? add_floats : add_wide, TILE_DEPTH, TILE_COLUMNS},
              scratch);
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
