// Matrix products. A member of the team takes a tile of the result through the bias and the
// activation, while it is still in its cache.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"
#include "kernels/ops/shapes/rules.h"

#define TILE_ROWS 256
#define TILE_COLUMNS 128

typedef struct {
    const td_cpu_lane *lane;
    const td_matmul *product;
    td_dtype dtype; // of the sums
    int64_t row_tiles;
    int64_t column_tiles;
    char *scratch; // for each member, its sums and then the strip's scratch
    size_t sums_bytes;
    size_t member_bytes;
} tiling;

// Adds a row of `addends`, or with a column stride of 0 one value, to a row of sums.
static void add_row(const tiling *job, void *sums, const td_matrix *addends, int64_t count)
{
    const int64_t step = addends->column_stride;
    td_run run;

    td_convert_run(job->lane, &run, job->dtype, addends->data, addends->dtype, step ? count : 1);
    for (int64_t i = 0; i < count; i++) {
        if (job->dtype == TD_F32) {
            ((float *)sums)[i] += run.f32[i * step];
        } else if (job->dtype == TD_F64) {
            ((double *)sums)[i] += run.f64[i * step];
        } else {
            ((uint64_t *)sums)[i] += (uint64_t)run.i64[i * step];
        }
    }
}

static td_matrix corner(const td_matmul *product, const td_matrix *matrix, int64_t index,
                        int64_t row, int64_t column)
{
    return td_matrix_at(*matrix, td_batch_offset(matrix, &product->batch, index) +
                                     row * matrix->row_stride + column * matrix->column_stride);
}

static void multiply_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const tiling *job = context;
    const td_matmul *product = job->product;
    char *scratch = job->scratch + member * job->member_bytes;

    for (int64_t tile = from; tile < to && td_keep_going(); tile++) {
        const int64_t column = tile % job->column_tiles * TILE_COLUMNS;
        const int64_t first = tile / job->column_tiles % job->row_tiles * TILE_ROWS;
        const int64_t index = tile / job->column_tiles / job->row_tiles;
        const td_strip strip = {
            .sums = scratch,
            .dtype = job->dtype,
            .a = corner(product, &product->a, index, first, 0),
            .b = corner(product, &product->b, index, 0, column),
            .rows = TD_MIN(product->rows - first, TILE_ROWS),
            .depth = product->depth,
            .columns = TD_MIN(product->columns - column, TILE_COLUMNS),
        };

        td_multiply_strip(job->lane, &strip, scratch + job->sums_bytes);
        for (int64_t row = 0; row < strip.rows; row++) {
            void *sums = scratch + row * td_strip_stride(strip.columns) * td_dtype_size(job->dtype);
            const td_matrix out = corner(product, &product->out, index, first + row, column);

            if (product->bias.dtype != TD_DTYPE_NONE) {
                const td_matrix bias = corner(product, &product->bias, index, first + row, column);

                add_row(job, sums, &bias, strip.columns);
            }
            if (product->accumulates) {
                add_row(job, sums, &out, strip.columns);
            }
            if (product->activates) {
                td_activate_sums(job->lane, sums, job->dtype, product->activation, strip.columns);
            }
            td_convert_run(job->lane, out.data, out.dtype, sums, job->dtype, strip.columns);
        }
    }
}

td_status td_cpu_multiply(td_op_call *call, const td_matmul *product, td_error *error)
{
    const int64_t rows = TD_MIN(product->rows, TILE_ROWS);
    const int64_t columns = TD_MIN(product->columns, TILE_COLUMNS);
    tiling job = {
        .lane = call->cpu,
        .product = product,
        .dtype = td_compute_dtype(product->dtype),
        .row_tiles = TD_DIVIDE_UP(product->rows, TILE_ROWS),
        .column_tiles = TD_DIVIDE_UP(product->columns, TILE_COLUMNS),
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

td_status td_gemm_on_cpu(td_op_call *call, td_error *error)
{
    const td_matmul product = td_matmul_of(call);

    return td_cpu_multiply(call, &product, error);
}
