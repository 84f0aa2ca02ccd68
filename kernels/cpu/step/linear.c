// Each member of the team takes a block of features through the product and on into the op's sink,
// while the block is still in its cache.
#include "kernels/cpu/step/linear.h"

#include "kernels/cpu/step/attention.h"

// More blocks even out the members' speeds, but fewer make for longer streams of weights.
#define BLOCKS_PER_MEMBER 3

// A block is a multiple of this, so that half of a gated one is still whole vectors.
#define FEATURE_UNIT 32

// A matrix with too few features for the team is shared out by rows too. Each band of rows packs
// the weights again.
#define MIN_BAND_ROWS 64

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

// The array that takes the op's features as they are, so that the product can write there, or NULL.
static float *destination_of(const td_cpu_call *call)
{
    switch (call->op->sink) {
    case TD_TO_RAW:
        return call->state->raw;
    case TD_TO_HIDDEN:
        return call->op->gated ? NULL : call->state->hidden;
    case TD_TO_BRANCH:
        return call->state->branch;
    case TD_TO_LOGITS:
        return call->state->logits;
    default:
        return NULL;
    }
}

static void store_gated(const td_cpu_call *call, int row, int first, const float *values, int count)
{
    const td_cpu_state *state = call->state;
    float *out = state->hidden + (size_t)row * td_padded(state->shape.hidden_width) + first / 2;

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
    if (op->sink == TD_TO_QKV) {
        td_cpu_store_heads(call, row, first, values, count);
    } else if (op->sink == TD_TO_RESIDUAL) {
        td_cpu_add(state->residual + at, values, count);
    } else if (op->sink == TD_TO_HIDDEN && op->gated) {
        store_gated(call, row, first, values, count);
    } else if (op->sink == TD_TO_HIDDEN) {
        state->vector->activate(values, op->activation, (size_t)count);
    }
}

// ---- The op ----

typedef struct {
    const td_cpu_call *call;
    const float *x;
    int rows;
    int units;  // of features
    int blocks; // of features
    int bands;  // of rows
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

static void run_block(const void *context, int item, int member)
{
    const linear_job *job = context;
    const td_cpu_state *state = job->call->state;
    const td_weight *matrix = &state->weights[job->call->op->matrix];
    const int block = item % job->blocks;
    const int band = item / job->blocks;
    const size_t top = (size_t)job->rows * band / job->bands;
    const int first = (int)((int64_t)job->units * block / job->blocks) * FEATURE_UNIT;
    const int count = (int)((int64_t)job->units * (block + 1) / job->blocks) * FEATURE_UNIT - first;
    float *scratch = td_cpu_scratch(state, member);
    float *destination = destination_of(job->call);
    const td_product product = {
        .out = destination ? destination + top * matrix->rows + first
                           : scratch + (size_t)count * TD_PACKED_DEPTH,
        .out_stride = (size_t)(destination ? matrix->rows : count),
        .x = (matrix->format == TD_PLAIN ? job->x : state->rounded) + top * matrix->columns,
        .weights = row_of(matrix, state->shape.dtype, first),
        .dtype = state->shape.dtype,
        .rows = (int)((size_t)job->rows * (band + 1) / job->bands - top),
        .features = count,
        .depth = matrix->columns,
        .format = matrix->format,
    };

    td_cpu_multiply(state, &product, scratch);
    for (int row = 0; row < product.rows; row++) {
        sink(job->call, (int)top + row, first, product.out + row * product.out_stride,
             product.features);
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
    const int bands = TD_MAX(TD_MIN(TD_DIVIDE_UP(members * each, units), rows / MIN_BAND_ROWS), 1);
    const linear_job job = {call,  sources[call->op->source],     rows,
                            units, TD_MIN(members * each, units), bands};

    if (state->weights[call->op->matrix].format != TD_PLAIN) {
        td_team_run(state->team, rows, round_row, &job);
    }
    td_team_run(state->team, job.blocks * bands, run_block, &job);
}
