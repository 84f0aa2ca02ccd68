// The transformer block. Its activations are never narrower than f32, as in the CPU's model steps.
#include "kernels/ops/block.h"

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"
#include "kernels/cpu/step/pass.h"
#include "kernels/ops/shapes/rules.h"

typedef struct {
    const td_cpu_lane *lane;
    const td_residual_read *read;
    int64_t width;
    double *gain; // then the shift, and then two rows for each member
} residual_rows;

static void normalize(double *row, const residual_rows *job)
{
    const double *shift = job->gain + job->width;
    double mean = 0;
    double squares = 0;

    for (int64_t i = 0; i < job->width; i++) {
        mean += row[i];
    }
    mean /= (double)job->width;
    for (int64_t i = 0; i < job->width; i++) {
        squares += (row[i] - mean) * (row[i] - mean);
    }

    const double scale = 1 / sqrt(squares / (double)job->width + job->read->epsilon);
    for (int64_t i = 0; i < job->width; i++) {
        row[i] = (row[i] - mean) * scale * job->gain[i] + shift[i];
    }
}

static void read_rows(const void *context, int64_t from, int64_t to, int member)
{
    const residual_rows *job = context;
    const td_residual_read *read = job->read;
    const int64_t width = job->width;
    double *row = job->gain + 2 * (1 + member) * width;
    double *update = row + width;

    for (int64_t first = from * width; first < to * width; first += width) {
        td_read_run(job->lane, row, &read->x, first, width);
        if (td_is_present(&read->update)) {
            td_read_run(job->lane, update, &read->update, first, width);
            for (int64_t i = 0; i < width; i++) {
                row[i] += update[i];
            }
        }
        if (read->norm) {
            normalize(row, job);
        }
        td_write_run(job->lane, &read->out, first, row, width);
    }
}

static td_status read_residual(td_op_call *call, const td_residual_read *read, td_error *error)
{
    residual_rows job = {.lane = call->cpu, .read = read, .width = td_last_dim(&read->x)};
    const int64_t doubles = 2 * (1 + td_team_size(job.lane->team)) * job.width;

    TD_TRY(call->workspace(call, &job.gain, doubles * sizeof(double), error));
    if (read->norm) {
        td_read_run(job.lane, job.gain, &read->norm->weight, 0, job.width);
        td_read_run(job.lane, job.gain + job.width, &read->norm->bias, 0, job.width);
    }
    td_parallel_for(job.lane, td_count_between(&read->x.shape, 0, 2), td_grain_for(job.width),
                    read_rows, &job);
    return TD_OK;
}

td_status td_block_on_cpu(td_op_call *call, td_error *error)
{
    static const td_block_kernels kernels = {read_residual, td_cpu_multiply, td_cpu_attend};
    td_pass pass;

    if (td_pass_of(&pass, call)) {
        return td_cpu_run_pass(call, &pass, error);
    }

    td_block block = td_block_of(call);
    block.dtype = td_compute_dtype(block.dtype);
    return td_block_run(call, &block, &kernels, error);
}
