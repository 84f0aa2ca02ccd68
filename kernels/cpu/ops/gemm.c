// Matrix products. A member of the team takes a tile of the result through the bias and the
// activation, while it is still in its cache.
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/shapes/rules.h"

#define TILE_ROWS 240
#define TILE_COLUMNS 128

// For few rows, which should read long stretches of each row of b.
#define WIDE_TILE_COLUMNS 512

typedef struct {
    const td_cpu_lane *lane;
    const td_matmul *product;
    td_dtype dtype;  // of the sums
    int64_t columns; // of a tile
    int64_t row_tiles;
    int64_t column_tiles;
    char *scratch; // for each member, its sums and then the strip's scratch
    size_t sums_bytes;
    size_t member_bytes;
} tiling;

#define ADD(type)                                                                                  \
    TD_SIMD for (int64_t i = 0; i < count; i++)                                                    \
    {                                                                                              \
        ((type *)sums)[i] += ((const type *)row)[i];                                               \
    }

// Adds a row of `addends`, or with a column stride of 0 one value, to a row of sums.
static void add_row(const tiling *job, void *sums, const td_matrix *addends, int64_t count)
{
    const void *row = addends->data;
    td_run run;

    if (addends->column_stride == 0) {
        td_convert_run(job->lane, &run, job->dtype, row, addends->dtype, 1);
        td_copy_strided((char *)&run + td_dtype_size(job->dtype), 1, &run, 0, count - 1,
                        td_dtype_size(job->dtype));
        row = &run;
    } else if (addends->dtype != job->dtype) {
        td_convert_run(job->lane, &run, job->dtype, row, addends->dtype, count);
        row = &run;
    }
    if (job->dtype == TD_F32) {
        ADD(float)
    } else if (job->dtype == TD_F64) {
        ADD(double)
    } else {
        ADD(uint64_t)
    }
}

static td_matrix corner(const td_matmul *product, const td_matrix *matrix, int64_t index,
                        int64_t row, int64_t column)
{
    return td_matrix_at(*matrix, td_batch_offset(matrix, &product->batch, index) +
                                     row * matrix->row_stride + column * matrix->column_stride);
}

static void finish_tile(const tiling *job, const td_strip *strip, td_matrix out, td_matrix bias)
{
    const td_matmul *product = job->product;
    const int64_t size = (int64_t)td_dtype_size(job->dtype);
    const int64_t pitch = td_strip_stride(strip->columns) * size;

    for (int64_t row = 0; bias.dtype != TD_DTYPE_NONE && row < strip->rows; row++) {
        const td_matrix addends = td_matrix_at(bias, row * bias.row_stride);

        add_row(job, (char *)strip->sums + row * pitch, &addends, strip->columns);
    }
    for (int64_t row = 0; product->accumulates && row < strip->rows; row++) {
        const td_matrix addends = td_matrix_at(out, row * out.row_stride);

        add_row(job, (char *)strip->sums + row * pitch, &addends, strip->columns);
    }
    if (product->activates) {
        td_activate_sums(job->lane, strip->sums, job->dtype, product->activation,
                         strip->rows * pitch / size);
    }
    if (out.dtype == job->dtype) {
        td_copy_blocks(&(td_blocks){out.data, out.row_stride * size, strip->sums, pitch,
                                    strip->rows, strip->columns * size, NULL});
        return;
    }
    for (int64_t row = 0; row < strip->rows; row++) {
        td_convert_run(job->lane, td_matrix_at(out, row * out.row_stride).data, out.dtype,
                       (char *)strip->sums + row * pitch, job->dtype, strip->columns);
    }
}

static void multiply_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const tiling *job = context;
    const td_matmul *product = job->product;
    const bool has_bias = product->bias.dtype != TD_DTYPE_NONE;
    char *scratch = job->scratch + member * job->member_bytes;

    for (int64_t tile = from; tile < to && td_keep_going(); tile++) {
        const int64_t column = tile % job->column_tiles * job->columns;
        const int64_t first = tile / job->column_tiles % job->row_tiles * TILE_ROWS;
        const int64_t index = tile / job->column_tiles / job->row_tiles;
        const td_strip strip = {
            .sums = scratch,
            .dtype = job->dtype,
            .a = corner(product, &product->a, index, first, 0),
            .b = corner(product, &product->b, index, 0, column),
            .rows = TD_MIN(product->rows - first, TILE_ROWS),
            .depth = product->depth,
            .columns = TD_MIN(product->columns - column, job->columns),
        };

        td_multiply_strip(job->lane, &strip, scratch + job->sums_bytes);
        finish_tile(job, &strip, corner(product, &product->out, index, first, column),
                    has_bias ? corner(product, &product->bias, index, first, column)
                             : product->bias);
    }
}

td_status td_cpu_multiply(td_op_call *call, const td_matmul *product, td_error *error)
{
    const int64_t rows = TD_MIN(product->rows, TILE_ROWS);
    const bool is_wide = rows <= TD_FEW_ROWS && !td_is_transposed(&product->b);
    const int64_t columns = TD_MIN(product->columns, is_wide ? WIDE_TILE_COLUMNS : TILE_COLUMNS);
    tiling job = {
        .lane = call->cpu,
        .product = product,
        .dtype = td_compute_dtype(product->dtype),
        .columns = columns,
        .row_tiles = TD_DIVIDE_UP(product->rows, TILE_ROWS),
        .column_tiles = TD_DIVIDE_UP(product->columns, TD_MAX(columns, 1)),
    };
    const size_t size = td_dtype_size(job.dtype);

    job.sums_bytes = rows * td_strip_stride(columns) * size;
    job.member_bytes =
        TD_ROUND_UP(job.sums_bytes + td_strip_scratch(rows, product->depth, columns) * size, 64);
    TD_TRY(call->workspace(call, &job.scratch, job.member_bytes * td_team_size(job.lane->team),
                           error));
    td_parallel_for(job.lane, td_batch_count(&product->batch) * job.row_tiles * job.column_tiles,
                    td_grain_for(rows * columns * product->depth), multiply_tiles, &job);
    return TD_OK;
}

// A result of one column lies in memory as one row does, which is the faster shape.
static td_matmul as_one_row(const td_matmul *product)
{
    td_matmul turned = *product;

    turned.a = td_transposed(product->b);
    turned.b = td_transposed(product->a);
    turned.bias = td_transposed(product->bias);
    turned.rows = 1;
    turned.columns = product->rows;
    return turned;
}

td_status td_gemm_on_cpu(td_op_call *call, td_error *error)
{
    td_matmul product = td_matmul_of(call);

    if (product.columns == 1) {
        product = as_one_row(&product);
    }
    return td_cpu_multiply(call, &product, error);
}
