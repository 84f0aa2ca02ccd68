// transpose: whole runs where the innermost axis stays, and else tiles that fit the L1 cache.
#include "kernels/ops/shapes/transpose.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

#define TILE 32

typedef struct {
    char *out;
    const char *in;
    size_t size; // of an element
    td_permutation plan;
    td_matrices matrices;
} move;

// The range counts the output's elements.
static void copy_runs(const void *context, int64_t from, int64_t to, int member)
{
    const move *job = context;
    const int64_t length = job->plan.dims[0];

    (void)member;
    while (from < to) {
        const int64_t start = td_permuted_offsets(&job->plan, 1, from / length).in + from % length;
        const int64_t count = TD_MIN(length - from % length, to - from);

        memcpy(job->out + from * job->size, job->in + start * job->size, count * job->size);
        from += count;
    }
}

// Both sides are met a row at a time, since strides that are powers of two would otherwise make
// the lines of a tile evict each other.
TD_INLINE void turn_tile(const move *job, td_offsets corner, int rows, int columns, size_t size)
{
    char tile[TILE][TILE * sizeof(uint64_t)];

    for (int row = 0; row < rows; row++) {
        memcpy(tile[row], job->in + (corner.in + row * job->matrices.in_stride) * size,
               columns * size);
    }
    for (int column = 0; column < columns; column++) {
        char *out = job->out + (corner.out + column * job->matrices.out_stride) * size;

        for (int row = 0; row < rows; row++) {
            memcpy(out + row * size, &tile[row][column * size], size);
        }
    }
}

static void turn_tiles(const void *context, int64_t from, int64_t to, int member)
{
    const move *job = context;
    const td_matrices *view = &job->matrices;
    const int64_t down = TD_DIVIDE_UP(view->rows, TILE);
    const int64_t across = TD_DIVIDE_UP(view->columns, TILE);

    (void)member;
    for (int64_t tile = from; tile < to; tile++) {
        const int64_t row = tile % down * TILE;
        const int64_t column = tile / down % across * TILE;
        const int rows = (int)TD_MIN(view->rows - row, TILE);
        const int columns = (int)TD_MIN(view->columns - column, TILE);
        td_offsets corner = td_permuted_offsets(&view->batch, 0, tile / down / across);

        corner.in += row * view->in_stride + column;
        corner.out += column * view->out_stride + row;
        TD_WITH_SIZE(job->size, turn_tile, job, corner, rows, columns);
    }
}

td_status td_transpose_on_cpu(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    move job = {.out = call->outputs[0].data,
                .in = x->data,
                .size = td_dtype_size(x->dtype),
                .plan = td_plan_permutation(call)};

    (void)error;
    if (job.plan.in_strides[0] == 1) {
        td_parallel_for(call->cpu, td_element_count(x), 4 * TD_GRAIN, copy_runs, &job);
        return TD_OK;
    }
    job.matrices = td_view_matrices(&job.plan);
    td_parallel_for(call->cpu,
                    job.matrices.count * TD_DIVIDE_UP(job.matrices.rows, TILE) *
                        TD_DIVIDE_UP(job.matrices.columns, TILE),
                    td_grain_for(TILE * TILE), turn_tiles, &job);
    return TD_OK;
}
