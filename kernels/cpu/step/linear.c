// Each member of the team takes a block of features through the product and on into the op's sink,
// while the block is still in its cache.
#include "kernels/cpu/step/linear.h"

#include "kernels/cpu/step/attention.h"

// More blocks even out the members' speeds, but fewer make for longer streams of weights.
#define BLOCKS_PER_MEMBER 3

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

// ---- Blocks ----

static const float *source_of(const td_cpu_call *call)
{
    const td_cpu_state *state = call->state;
    const float *const sources[] = {
        [TD_FROM_RESIDUAL] = call->op->norm.kind == TD_NO_NORM ? state->residual : state->normed,
        [TD_FROM_ATTENDED] = state->attended,
        [TD_FROM_HIDDEN] = state->hidden,
    };

    return sources[call->op->source];
}

static void round_row(const void *context, int row, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_weight *matrix = &state->weights[call->op->matrix];
    const size_t start = (size_t)row * matrix->columns;

    (void)member;
    state->vector->round_inputs(state->rounded + start, source_of(call) + start, matrix->format,
                                matrix->columns);
}

void td_cpu_round_source(const td_cpu_call *call, int rows)
{
    if (call->state->weights[call->op->matrix].format != TD_PLAIN) {
        td_team_run(call->state->team, rows, round_row, call);
    }
}

td_product td_cpu_multiply_block(const td_cpu_call *call, td_cpu_block block, int member)
{
    const td_cpu_state *state = call->state;
    const td_weight *matrix = &state->weights[call->op->matrix];
    const size_t top = (size_t)block.first_row;
    float *scratch = td_cpu_scratch(state, member);
    float *destination = destination_of(call);
    const td_product product = {
        .out = destination ? destination + top * matrix->rows + block.first_feature
                           : scratch + (size_t)block.features * TD_PACKED_DEPTH,
        .out_stride = (size_t)(destination ? matrix->rows : block.features),
        .x =
            (matrix->format == TD_PLAIN ? source_of(call) : state->rounded) + top * matrix->columns,
        .weights = row_of(matrix, state->shape.dtype, block.first_feature),
        .dtype = state->shape.dtype,
        .rows = block.rows,
        .features = block.features,
        .depth = matrix->columns,
        .format = matrix->format,
    };

    td_cpu_multiply(state, &product, block.all_rows, scratch);
    return product;
}

// ---- The op ----

typedef struct {
    const td_cpu_call *call;
    int rows;
    int units;  // of features
    int blocks; // of features
    int bands;  // of rows
} linear_job;

static int start_of_share(int count, int share, int shares)
{
    return (int)((int64_t)count * share / shares);
}

static void run_block(const void *context, int item, int member)
{
    const linear_job *job = context;
    const int column = item % job->blocks;
    const int band = item / job->blocks;
    const int top = start_of_share(job->rows, band, job->bands);
    const int bottom = start_of_share(job->rows, band + 1, job->bands);
    const int first = start_of_share(job->units, column, job->blocks) * TD_CPU_FEATURE_UNIT;
    const int end = start_of_share(job->units, column + 1, job->blocks) * TD_CPU_FEATURE_UNIT;
    const td_cpu_block block = {top, bottom - top, first, end - first, job->rows};
    const td_product product = td_cpu_multiply_block(job->call, block, member);

    for (int row = 0; row < product.rows; row++) {
        sink(job->call, top + row, first, product.out + row * product.out_stride, product.features);
    }
}

void td_cpu_linear(const td_cpu_call *call, int rows)
{
    const td_cpu_state *state = call->state;
    const int features = state->weights[call->op->matrix].rows;
    const int members = td_team_size(state->team);
    const int each =
        TD_MAX(TD_DIVIDE_UP(features, members * TD_CPU_BLOCK_FEATURES), BLOCKS_PER_MEMBER);
    const int units = features / TD_CPU_FEATURE_UNIT;
    const int bands = TD_MAX(TD_MIN(TD_DIVIDE_UP(members * each, units), rows / MIN_BAND_ROWS), 1);
    const linear_job job = {call, rows, units, TD_MIN(members * each, units), bands};

    td_cpu_round_source(call, rows);
    td_team_run(state->team, job.blocks * bands, run_block, &job);
}
