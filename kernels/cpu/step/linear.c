// Each member of the team takes a block of features through the product and on into the op's sink,
// while the block is still in its cache.
#include "kernels/cpu/step/linear.h"

#include "kernels/cpu/blas.h"
#include "kernels/cpu/step/attention.h"

// From here on, BLAS repays the copies that it makes of the weights.
#define BLAS_ROWS 24

// A block is a multiple of this, so that half of a gated one is still whole vectors.
#define FEATURE_UNIT 32

// ---- Products ----

typedef struct {
    const char *name;
    bool (*accepts)(const td_cpu_state *state, int rows);
    void (*multiply)(const td_cpu_state *state, td_product product, float *scratch);
    int blocks; // for each member. Several even out their speeds, but BLAS wants them wide
} product_kernel;

static bool accepts_many_rows(const td_cpu_state *state, int rows)
{
    return state->uses_blas && rows >= BLAS_ROWS;
}

static void multiply_with_blas(const td_cpu_state *state, td_product product, float *scratch)
{
    if (product.dtype != TD_F32) {
        state->vector->widen(scratch, product.weights, product.dtype,
                             (size_t)product.features * product.depth);
        product.weights = scratch;
    }
    td_blas_multiply(&product);
}

static void multiply_with_vectors(const td_cpu_state *state, td_product product, float *scratch)
{
    (void)scratch;
    state->vector->multiply(&product);
}

// The first row that accepts an op runs it. The last accepts any.
static const product_kernel product_kernels[] = {
    {"openblas", accepts_many_rows, multiply_with_blas, 2},
    {"vector", NULL, multiply_with_vectors, 6},
};

static const product_kernel *kernel_for(const td_cpu_state *state, int rows)
{
    const product_kernel *kernel = product_kernels;

    while (kernel->accepts && !kernel->accepts(state, rows)) {
        kernel++;
    }
    return kernel;
}

td_kernel_choice td_cpu_product_choice(const td_cpu_state *state, int rows)
{
    return (td_kernel_choice){kernel_for(state, rows)->name, false,
                              rows < BLAS_ROWS ? BLAS_ROWS - 1 : INT32_MAX};
}

// ---- Sinks ----

static void add(float *restrict sum, const float *restrict addend, int count)
{
    for (int i = 0; i < count; i += 16) {
        for (int j = 0; j < 16; j++) {
            sum[i + j] += addend[i + j];
        }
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
    for (size_t i = 0; i < (size_t)count / 2; i++) {
        out[i] = values[2 * i];
    }
    state->vector->activate(out, call->op->activation, (size_t)count / 2);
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
        add(values, (const float *)state->weights[op->bias].data + first, count);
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
        add(state->residual + at, values, count);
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
    const product_kernel *kernel;
    const float *x;
    int rows;
    int block; // features
} linear_job;

static void run_block(const void *context, int block, int member)
{
    const linear_job *job = context;
    const td_cpu_state *state = job->call->state;
    const td_weight *matrix = &state->weights[job->call->op->matrix];
    const bool is_head = job->call->op->sink == TD_TO_LOGITS;
    const int first = block * job->block;
    float *scratch = td_cpu_scratch(state, member);
    const td_product product = {
        .out = is_head ? state->logits + first : scratch + (size_t)job->block * matrix->columns,
        .out_stride = (size_t)(is_head ? matrix->rows : job->block),
        .x = job->x,
        .weights = (const char *)matrix->data +
                   (size_t)first * matrix->columns * td_dtype_size(state->shape.dtype),
        .dtype = state->shape.dtype,
        .rows = job->rows,
        .features = TD_MIN(job->block, matrix->rows - first),
        .depth = matrix->columns,
    };

    job->kernel->multiply(state, product, scratch);
    for (int row = 0; row < job->rows; row++) {
        sink(job->call, row, first, product.out + row * product.out_stride, product.features);
    }
}

void td_cpu_linear(const td_cpu_call *call, int rows)
{
    const td_cpu_state *state = call->state;
    const float *const sources[] = {
        [TD_FROM_RESIDUAL] = state->normed,
        [TD_FROM_ATTENDED] = state->attended,
        [TD_FROM_HIDDEN] = state->hidden,
    };
    const product_kernel *kernel = kernel_for(state, rows);
    const int features = state->weights[call->op->matrix].rows;
    const int blocks = td_team_size(state->team) * kernel->blocks;
    const int block = TD_ROUND_UP(TD_DIVIDE_UP(features, blocks), FEATURE_UNIT);
    const linear_job job = {call, kernel, sources[call->op->source], rows,
                            TD_MIN(block, TD_CPU_BLOCK_FEATURES)};

    td_team_run(state->team, TD_DIVIDE_UP(features, job.block), run_block, &job);
}
