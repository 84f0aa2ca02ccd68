// Triangular solves. A member of the team takes a strip of one system's columns.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/triangular/triangle.h"
#include "kernels/ops/shapes/triangular.h"

#define STRIP 256

typedef struct {
    const td_op_call *call;
    td_triangular_system system;
    int64_t strips;
} solving;

static td_matrix part_of(const td_matrix *matrix, const td_shape *batch, int64_t index,
                         int64_t column)
{
    return td_matrix_at(*matrix, td_batch_offset(matrix, batch, index) + column);
}

static void solve_strips(const void *context, int64_t from, int64_t to, int member)
{
    const solving *job = context;
    const td_triangular_system *all = &job->system;

    (void)member;
    for (int64_t item = from; item < to && td_keep_going(); item++) {
        const int64_t index = item / job->strips;
        const int64_t column = item % job->strips * STRIP;
        const td_matrix b = part_of(&all->b, &all->batch, index, column);
        td_blas_system strip = {
            .b = part_of(&all->out, &all->batch, index, column),
            .triangle = part_of(&all->triangle, &all->batch, index, 0),
            .rows = (int)all->n,
            .columns = (int)TD_MIN(all->columns - column, STRIP),
            .upper = job->call->attributes.upper,
            .transposed = job->call->attributes.trans,
        };

        for (int64_t row = 0; row < all->n; row++) {
            memcpy(td_matrix_at(strip.b, row * all->columns).data,
                   td_matrix_at(b, row * all->columns).data,
                   (size_t)strip.columns * td_dtype_size(b.dtype));
        }
        td_substitute(job->call->cpu, &strip);
        if (job->call->op == TD_OP_cholesky_solve) {
            strip.transposed = true;
            td_substitute(job->call->cpu, &strip);
        }
    }
}

td_status td_solve_on_cpu(td_op_call *call, td_error *error)
{
    const td_triangular_system system = td_triangular_system_of(call);
    const solving job = {call, system, TD_DIVIDE_UP(system.columns, STRIP)};

    (void)error;
    td_parallel_for(call->cpu, td_batch_count(&system.batch) * job.strips,
                    td_grain_for(system.n * system.n * TD_MIN(system.columns, STRIP)), solve_strips,
                    &job);
    return TD_OK;
}
