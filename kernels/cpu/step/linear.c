// Each member of the team takes a block of features through the product and on into the op's sink,
// while the block is still in its cache.
#include "kernels/cpu/step/linear.h"

#include "kernels/cpu/step/attention.h"

// More blocks even out the members' speeds, but fewer make for longer streams of weights.
#define BLOCKS_PER_MEMBER 3

// A block is a multiple of this, so that half of a gated one is still whole vectors.
#define FEATURE_UNIT 32

td_kernel_choice td_cpu_product_choice(const td_cpu_state *state, const td_step_op *op, int rows)
{
    if (state->weights[op->matrix].format != TD_PLAIN) {
        return (td_kernel_choice){"quantized", false, INT32_MAX};
    }
    return (td_kernel_choice){td_cpu_packs(state, rows) ? "packed" : "vector", false,
                              rows < TD_CPU_PACKED_ROWS ? TD_CPU_PACKED_ROWS - 1 : INT32_MAX};
}

static const char *row_of(const td_weight *matrix, td_dtype dtype, int row)
{
    return (const char *)matrix->data +
           (matrix->format == TD_PLAIN ? (size_t)row * matrix->columns * td_dtype_size(dtype)
                                       : td_block_start(matrix->format, matrix->columns, row, 0));
}

void td_cpu_read_row(float *out, const td_cpu_state *state, const td_weight *matrix, int row)
{
    const td_dtype dtype = state->shape.dtype;

    if (matrix->format == TD_PLAIN) {
        state->vector->widen(out, row_of(matrix, dtype, row), dtype, (size_t)matrix->columns);
    } else {
        state->vector->dequantize(out, *matrix, row);
    }
}

// ---- Sinks ----

void td_cpu_add(float *restrict sum, const float *restrict addend, int count)
{
#pragma omp simd
    for (int i = 0; i < count; i++) {
        sum[i] += addend[i];
    }
}

static void store_hidden(const td_cpu_call *call, int row, int first, const float *values,
                         int count)
{
    const td_cpu_state *state = call->state;
    float *out = state->hidden + (size_t)row * td_padded(state->shape.hidden_width);

    if (!call->op->gated) {
        memcpy(out + first, values, count * sizeof(float));
        state->vector->activate(out + first, call->op->activation, (size_t)count);
        return;
    }
    out += first / 2;
#pragma omp simd
    for (size_t i = 0; i < (size_t)count / 2; i++) {
        out[i] = values[2 * i];
    }
    state->vector->activate(out, call->op->activation, (size_t)count / 2);
#pragma omp simd
    for (size_t i = 0; i < (size_t)count / 2; i++) {
        out[i] *= values[2 * i + 1];
    }
}

static void sink(const td_cpu_call *call, int row, int first, float *values, int count)
{
    const td_cpu_state *state = call->state;
    const td_step_op *op = call->op;
    const size_t at = (size_t)row * state->weights[op->matrix].rows + first;

    if (op->has_bias) {
        td_cpu_add(values, (const float *)state->weights[op->bias].data + first, count);
    }
    switch (op->sink) {
    case TD_TO_QKV:
        td_cpu_store_heads(call, row, first, values, count);
        break;
    case TD_TO_RAW:
        memcpy(state->raw + at, values, count * sizeof(float));
        break;
    case TD_TO_HIDDEN:
        store_hidden(call, row, first, values, count);
        break;
    case TD_TO_RESIDUAL:
        td_cpu_add(state->residual + at, values, count);
        break;
    case TD_TO_BRANCH:
        memcpy(state->branch + at, values, count * sizeof(float));
        break;
    case TD_TO_LOGITS: // the product is already there
        break;
    }
}

// ---- The op ----

typedef struct {
    const td_cpu_call *call;
    const float *x;
    int rows;
    int units; // of features
    int blocks;
} linear_job;

static void round_row(const void *context, int row, int member)
{
    const linear_job *job = context;
    const td_cpu_state *state = job->call->state;
    const td_weight *matrix = &state->weights[job->call->op->matrix];
    const size_t start = (size_t)row * matrix->columns;

    (void)member;
    state->vector->round_inputs(state->rounded + start, job->x + start, matrix->format,
                                matrix->columns);
}

static void run_block(const void *context, int block, int member)
{
    const linear_job *job = context;
    const td_cpu_state *state = job->call->state;
    const td_weight *matrix = &state->weights[job->call->op->matrix];
    const bool is_head = job->call->op->sink == TD_TO_LOGITS;
    const int first = (int)((int64_t)job->units * block / job->blocks) * FEATURE_UNIT;
    const int count = (int)((int64_t)job->units * (block + 1) / job->blocks) * FEATURE_UNIT - first;
    float *scratch = td_cpu_scratch(state, member);
    const td_product product = {
        .out = is_head ? state->logits + first : scratch + (size_t)count * TD_PACKED_DEPTH,
        .out_stride = (size_t)(is_head ? matrix->rows : count),
        .x = matrix->format == TD_PLAIN ? job->x : state->rounded,
        .weights = row_of(matrix, state->shape.dtype, first),
        .dtype = state->shape.dtype,
        .rows = job->rows,
        .features = count,
        .depth = matrix->columns,
        .format = matrix->format,
    };

    td_cpu_multiply(state, &product, scratch);
    for (int row = 0; row < job->rows; row++) {
        sink(job->call, row, first, product.out + row * product.out_stride, product.features);
    }
}

void td_cpu_linear(const td_cpu_call *call, int rows)
{
    const td_cpu_state *state = call->state;
    const float *const sources[] = {
        [TD_FROM_RESIDUAL] = call->op->norm.kind == TD_NO_NORM ? state->residual : state->normed,
        [TD_FROM_ATTENDED] = state->attended,
        [TD_FROM_HIDDEN] = state->hidden,
    };
    const int features = state->weights[call->op->matrix].rows;
    const int members = td_team_size(state->team);
    const int each =
        TD_MAX(TD_DIVIDE_UP(features, members * TD_CPU_BLOCK_FEATURES), BLOCKS_PER_MEMBER);
    const int units = features / FEATURE_UNIT;
    const linear_job job = {call, sources[call->op->source], rows, units,
                            TD_MIN(members * each, units)};

    if (state->weights[call->op->matrix].format != TD_PLAIN) {
        td_team_run(state->team, rows, round_row, &job);
    }
    td_team_run(state->team, job.blocks, run_block, &job);
}
