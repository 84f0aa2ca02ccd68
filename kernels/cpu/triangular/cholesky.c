// Cholesky factors. A small matrix goes whole to one member of the team. The members share a large
// one, a panel of columns at a time, since OpenBLAS runs here without threads of its own.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/triangular/triangle.h"

#define PANEL 256
#define LARGEST_WHOLE (2 * PANEL)

typedef struct {
    const td_cpu_lane *lane;
    td_matrix a; // the first of the batch, or the one that the team shares
    td_matrix l;
    int32_t *info;
    int n;
    int column; // the panel's first
    int width;
} factoring;

static td_matrix corner(const td_matrix *matrix, int64_t row, int64_t column)
{
    return td_matrix_at(*matrix, row * matrix->row_stride + column);
}

static factoring one_of(const factoring *batch, int64_t index)
{
    factoring job = *batch;

    job.a = corner(&batch->a, index * batch->n, 0);
    job.l = corner(&batch->l, index * batch->n, 0);
    return job;
}

// Zeros L's rows to the right of the diagonal, and before the column `end`.
static void clear_upper(const factoring *job, int64_t from, int64_t to, int64_t end)
{
    for (int64_t row = from; row < to; row++) {
        memset(corner(&job->l, row, row + 1).data, 0,
               (size_t)(end - row - 1) * td_dtype_size(job->l.dtype));
    }
}

static void copy_lower(const void *context, int64_t from, int64_t to, int member)
{
    const factoring *job = context;

    (void)member;
    for (int64_t row = from; row < to && td_keep_going(); row++) {
        memcpy(corner(&job->l, row, 0).data, corner(&job->a, row, 0).data,
               (size_t)(row + 1) * td_dtype_size(job->l.dtype));
    }
    clear_upper(job, from, to, job->n);
}

// So that a caller who forgets `info` cannot take half a factor for a result.
static void spoil(const factoring *job)
{
    for (int64_t row = 0; row < job->n && td_keep_going(); row++) {
        void *values = corner(&job->l, row, 0).data;

        for (int64_t i = 0; i <= row; i++) {
            if (job->l.dtype == TD_F64) {
                ((double *)values)[i] = NAN;
            } else {
                ((float *)values)[i] = NAN;
            }
        }
    }
}

static void factor_whole(const void *context, int64_t from, int64_t to, int member)
{
    for (int64_t index = from; index < to && td_keep_going(); index++) {
        const factoring job = one_of(context, index);

        copy_lower(&job, 0, job.n, member);
        job.info[index] = job.n > 0 ? td_factor_lower(job.lane, &job.l, job.n) : 0;
        if (job.info[index] != 0) {
            spoil(&job);
        }
    }
}

// Subtracts what all earlier panels give these rows of this one, in one deep product.
static void update_panel(const void *context, int64_t from, int64_t to, int member)
{
    const factoring *job = context;
    const int64_t row = job->column + from;

    (void)member;
    td_blas_accumulate(&(td_blas_product){
        .sums = corner(&job->l, row, job->column).data,
        .stride = job->n,
        .dtype = job->l.dtype,
        .a = {corner(&job->l, row, 0).data, job->n},
        .b = {corner(&job->l, job->column, 0).data, job->n, .transposed = true},
        .rows = (int)(to - from),
        .depth = job->column,
        .columns = job->width,
        .subtracts = true,
    });
}

static void solve_panel(const void *context, int64_t from, int64_t to, int member)
{
    const factoring *job = context;

    (void)member;
    td_blas_solve(&(td_blas_system){
        .b = corner(&job->l, job->column + job->width + from, job->column),
        .triangle = corner(&job->l, job->column, job->column),
        .rows = (int)(to - from),
        .columns = job->width,
        .transposed = true,
        .on_right = true,
    });
}

static int factor_shared(factoring *job)
{
    td_parallel_for(job->lane, job->n, td_grain_for(job->n), copy_lower, job);
    for (job->column = 0; job->column < job->n && td_keep_going(); job->column += PANEL) {
        const td_matrix diagonal = corner(&job->l, job->column, job->column);
        const int rows = job->n - job->column;

        job->width = TD_MIN(rows, PANEL);
        td_parallel_for(job->lane, rows, PANEL, update_panel, job);
        clear_upper(job, job->column, job->column + job->width, job->column + job->width);

        const int info = td_factor_lower(job->lane, &diagonal, job->width);
        if (info != 0) {
            spoil(job);
            return job->column + info;
        }
        td_parallel_for(job->lane, rows - job->width, PANEL, solve_panel, job);
    }
    return 0;
}

td_status td_cholesky_on_cpu(td_op_call *call, td_error *error)
{
    const td_tensor *a = &call->inputs[0];
    const int64_t n = td_last_dim(a);
    const int64_t count = td_element_count(&call->outputs[1]);
    const factoring batch = {
        .lane = call->cpu,
        .a = {a->dtype, a->data, n, 1, {0}},
        .l = {a->dtype, call->outputs[0].data, n, 1, {0}},
        .info = call->outputs[1].data,
        .n = (int)n, // the limit on a tensor's size keeps it far lower
    };

    (void)error;
    if (n <= LARGEST_WHOLE || !call->cpu->has_blas) {
        td_parallel_for(call->cpu, count, td_grain_for(n * n), factor_whole, &batch);
        return TD_OK;
    }
    for (int64_t index = 0; index < count && td_keep_going(); index++) {
        factoring job = one_of(&batch, index);

        batch.info[index] = factor_shared(&job);
    }
    return TD_OK;
}
