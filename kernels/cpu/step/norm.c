// Layer norm and RMS norm. Their sums are in f64, in several parts so that they vectorize.
#include "kernels/cpu/step/norm.h"

#include <math.h>

#define PARTS 8

// Rows that are worth handing to another thread.
#define GRAIN 8

typedef struct {
    const td_cpu_call *call;
    const td_step_entry *outputs;
    int count;
    const td_step_norm *norm;
    float *out;
} row_job;

void td_cpu_normalize(float *out, const float *x, int size, const td_step_norm *norm,
                      const td_weight *weights)
{
    const float *gain = weights[norm->gain].data;
    const float *bias = norm->kind == TD_LAYER_NORM ? weights[norm->bias].data : NULL;
    double sums[PARTS] = {0};
    double squares[PARTS] = {0};
    int i = 0;

    for (; i + PARTS <= size; i += PARTS) {
#pragma GCC unroll 8
        for (int part = 0; part < PARTS; part++) {
            sums[part] += x[i + part];
            squares[part] += (double)x[i + part] * x[i + part];
        }
    }
    for (; i < size; i++) {
        sums[0] += x[i];
        squares[0] += (double)x[i] * x[i];
    }
    for (int part = 1; part < PARTS; part++) {
        sums[0] += sums[part];
        squares[0] += squares[part];
    }

    const double mean = bias ? sums[0] / size : 0;
    const double variance = squares[0] / size - mean * mean;
    const float scale = (float)(1 / sqrt((variance < 0 ? 0 : variance) + norm->epsilon));

#pragma omp simd
    for (int j = 0; j < size; j++) {
        out[j] = (x[j] - (float)mean) * scale * gain[j];
    }
    if (bias) {
#pragma omp simd
        for (int j = 0; j < size; j++) {
            out[j] += bias[j];
        }
    }
}

static void norm_rows(const void *context, int item, int member)
{
    const row_job *job = context;
    const td_cpu_state *state = job->call->state;
    const size_t stride = (size_t)td_padded(state->shape.width);

    (void)member;
    for (int i = item * GRAIN; i < TD_MIN((item + 1) * GRAIN, job->count); i++) {
        const int row = job->outputs ? job->outputs[i].output : i;

        td_cpu_normalize(job->out + i * stride, state->residual + row * stride, state->shape.width,
                         job->norm, state->weights);
    }
}

void td_cpu_norm_rows(const td_cpu_call *call, const td_step_entry *outputs, int count)
{
    td_team_run(call->state->team, TD_DIVIDE_UP(count, GRAIN), norm_rows,
                &(row_job){call, outputs, count, &call->op->norm, call->state->normed});
}

void td_cpu_post_norm(const td_cpu_call *call)
{
    const int rows = call->step->size.rows;

    td_team_run(call->state->team, TD_DIVIDE_UP(rows, GRAIN), norm_rows,
                &(row_job){call, NULL, rows, &call->op->post_norm, call->state->residual});
}

static void add_branch(const void *context, int row, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const size_t start = (size_t)row * td_padded(state->shape.width);
    float *branch = state->branch + start;

    (void)member;
    td_cpu_normalize(branch, branch, state->shape.width, &call->op->norm, state->weights);
    for (int i = 0; i < state->shape.width; i++) {
        state->residual[start + i] += branch[i];
    }
}

void td_cpu_add_branch(const td_cpu_call *call)
{
    td_team_run(call->state->team, call->step->size.rows, add_branch, call);
}
