// transpose: whole runs where the innermost axis stays, and else tiles that fit the L1 cache.
#include "kernels/ops/shapes/transpose.h"
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"

#define TILE_BYTES 16384
#define TILE_SIDE_BYTES 256

// Matrices of fewer elements than this move together, an element of each at a time.
#define SMALL_MATRIX 64

typedef struct {
    char *out;
    const char *in;
    int64_t size; // of an element
    td_permutation plan;
    td_matrices matrices;
    int64_t tile_rows;
    int64_t tile_columns;
} move;

// The range counts the output's elements. Whole runs that follow each other go together.
static void copy_runs(const void *context, int64_t from, int64_t to, int member)
{
    const move *job = context;
    const td_permutation *plan = &job->plan;
    const int64_t length = plan->dims[0];

    (void)member;
    while (from < to) {
        const int64_t start = td_permuted_offsets(plan, 1, from / length).in + from % length;
        const int64_t part = TD_MIN(length - from % length, to - from);
        const int64_t runs =
            part < length || plan->rank == 1
                ? 1
                : TD_MIN((to - from) / length, plan->dims[1] - from / length % plan->dims[1]);

        td_copy_blocks(&(td_blocks){job->out + from * job->size, length * job->size,
                                    job->in + start * job->size, plan->in_strides[1] * job->size,
                                    runs, part * job->size, NULL});
        from += runs * part;
    }
}

// The range counts matrices.
static void turn_small_matrices(const void *context, int64_t from, int64_t to, int member)
{
    const move *job = context;
    const td_matrices *view = &job->matrices;
    const td_permutation *batch = &view->batch;

    (void)member;
    for (int64_t count; from < to; from += count) {
        const td_offsets corner = td_permuted_offsets(batch, 0, from);

        count = TD_MIN(TD_MIN(to - from, 128), batch->dims[0] - from % batch->dims[0]);
        for (int64_t column = 0; column < view->columns; column++) {
            for (int64_t row = 0; row < view->rows; row++) {
                td_copy_strided(job->out +
                                    (corner.out + column * view->out_stride + row) * job->size,
                                batch->out_strides[0],
                                job->in + (corner.in + row * view->in_stride + column) * job->size,
                                batch->in_strides[0], count, (size_t)job->size);
            }
        }
    }
}

// Rows that lie far apart are first copied side by side, since strides that are powers of two
// would otherwise make them evict each other.
static void turn_tile(td_turn tile)
{
    const int64_t size = (int64_t)tile.size;
    _Alignas(64) char near[TILE_BYTES];

    if (tile.in_stride * size % 512 == 0) {
        td_copy_blocks(&(td_blocks){near, tile.columns * size, tile.in, tile.in_stride * size,
                                    tile.rows, tile.columns * size, NULL});
        tile.in = near;
        tile.in_stride = tile.columns;
    }
    td_transpose_tile(&tile);
}

static void turn_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const move *job = context;
    const td_matrices *view = &job->matrices;
    const int64_t down = TD_DIVIDE_UP(view->rows, job->tile_rows);
    const int64_t across = TD_DIVIDE_UP(view->columns, job->tile_columns);

    (void)member;
    for (int64_t tile = from; tile < to; tile++) {
        const int64_t row = tile % down * job->tile_rows;
        const int64_t column = tile / down % across * job->tile_columns;
        const td_offsets corner = td_permuted_offsets(&view->batch, 0, tile / down / across);

        turn_tile((td_turn){
            .out = job->out + (corner.out + column * view->out_stride + row) * job->size,
            .out_stride = view->out_stride,
            .in = job->in + (corner.in + row * view->in_stride + column) * job->size,
            .in_stride = view->in_stride,
            .rows = TD_MIN(view->rows - row, job->tile_rows),
            .columns = TD_MIN(view->columns - column, job->tile_columns),
            .size = (size_t)job->size,
        });
    }
}

td_status td_transpose_on_cpu(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    move job = {.out = call->outputs[0].data,
                .in = x->data,
                .size = (int64_t)td_dtype_size(x->dtype),
                .plan = td_plan_permutation(call)};
    const td_matrices *view = &job.matrices;

    (void)error;
    if (job.plan.in_strides[0] == 1) {
        td_parallel_for(call->cpu, td_element_count(x), 4 * TD_GRAIN, copy_runs, &job);
        return TD_OK;
    }
    job.matrices = td_view_matrices(&job.plan);
    if (view->rows * view->columns < SMALL_MATRIX && view->count > 1) {
        td_parallel_for(call->cpu, view->count, td_grain_for(view->rows * view->columns),
                        turn_small_matrices, &job);
        return TD_OK;
    }

    // A tile that is cut short along one side grows along the other.
    const int64_t elements = TILE_BYTES / job.size;
    job.tile_rows =
        TD_MIN(view->rows, elements / TD_MIN(view->columns, TILE_SIDE_BYTES / job.size));
    job.tile_columns = TD_MIN(view->columns, elements / job.tile_rows);
    td_parallel_for(call->cpu,
                    view->count * TD_DIVIDE_UP(view->rows, job.tile_rows) *
                        TD_DIVIDE_UP(view->columns, job.tile_columns),
                    td_grain_for(job.tile_rows * job.tile_columns), turn_tiles, &job);
    return TD_OK;
}
