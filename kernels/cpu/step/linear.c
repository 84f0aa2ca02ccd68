// Layer norm and matrix products. Each member of the team takes a block of features through the
// product and on into the op's sink, while the block is still in its cache.
#include <math.h>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/step/step.h"

// From here on, BLAS repays the copies that it makes of the weights.
#define BLAS_ROWS 24

typedef struct {
    const td_cpu_call *call;
    const float *x;
    int rows;
    int first_output; // of the head
    int block;        // features
} linear;

static void normalize(float *restrict out, const float *restrict x, const td_cpu_call *call)
{
    const int width = call->state->shape.width;
    const float *gain = call->state->weights[call->op->norm.gain].data;
    const float *bias = call->state->weights[call->op->norm.bias].data;
    double sum = 0;
    double squares = 0;

    for (int i = 0; i < width; i++) {
        sum += x[i];
        squares += (double)x[i] * x[i];
    }
    const double mean = sum / width;
    const double variance = fmax(squares / width - mean * mean, 0);
    const float scale = (float)(1 / sqrt(variance + call->op->norm.epsilon));

    for (int i = 0; i < width; i++) {
        out[i] = (x[i] - (float)mean) * scale * gain[i] + bias[i];
    }
}

static void normalize_row(const void *context, int row, int member)
{
    const linear *job = context;
    const td_cpu_call *call = job->call;
    const size_t width = (size_t)td_padded(call->state->shape.width);
    const int source =
        call->op->kind == TD_STEP_HEAD ? call->step->entries[job->first_output + row].output : row;

    (void)member;
    normalize(call->state->normed + row * width, call->state->residual + source * width, call);
}

static void add(float *restrict sum, const float *restrict addend, int count)
{
    for (int i = 0; i < count; i += 16) {
        for (int j = 0; j < 16; j++) {
            sum[i + j] += addend[i + j];
        }
    }
}

// Features are all the queries, then all the keys, then all the values.
static void store_qkv(const td_cpu_call *call, int row, int first, const float *values, int count)
{
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const int end = TD_MIN(first + count, 3 * shape->width);

    for (int feature = first; feature < end;) {
        const int part = feature / shape->width;
        const int head = feature % shape->width / shape->head_size;
        const int offset = feature % shape->head_size;
        const size_t run = (size_t)TD_MIN(shape->head_size - offset, end - feature);

        if (part == 0) {
            float *query =
                state->query + ((size_t)row * shape->heads + head) * td_head_stride(shape);

            memcpy(query + offset, values + feature - first, run * sizeof(float));
        } else {
            char *key = td_cpu_key(state, call->op->layer, call->step->entries[row].row.cell, head);
            const size_t skipped = (size_t)(part - 1) * td_values_offset(shape) + offset;

            state->vector->narrow(key + skipped * td_dtype_size(shape->dtype),
                                  values + feature - first, shape->dtype, run);
            if (offset + (int)run == shape->head_size) {
                memset(key + (skipped + run) * td_dtype_size(shape->dtype), 0,
                       (td_head_stride(shape) - shape->head_size) * td_dtype_size(shape->dtype));
            }
        }
        feature += (int)run;
    }
}

static void sink(const td_cpu_call *call, int row, int first, float *values, int count)
{
    const td_cpu_state *state = call->state;
    const size_t at = (size_t)row * state->weights[call->op->matrix].rows + first;

    add(values, (const float *)state->weights[call->op->bias].data + first, count);
    switch (call->op->sink) {
    case TD_TO_QKV:
        store_qkv(call, row, first, values, count);
        break;
    case TD_TO_HIDDEN:
        state->vector->activate(values, call->op->activation, (size_t)count);
        memcpy(state->hidden + at, values, count * sizeof(float));
        break;
    case TD_TO_RESIDUAL:
        add(state->residual + at, values, count);
        break;
    }
}

static void multiply(const td_cpu_state *state, td_product *product, float *widened)
{
    if (product->rows < BLAS_ROWS || !state->uses_blas) {
        state->vector->multiply(product);
        return;
    }
    if (product->dtype != TD_F32) {
        state->vector->widen(widened, product->weights, product->dtype,
                             (size_t)product->features * product->depth);
        product->weights = widened;
    }
    td_blas_multiply(product);
}

static void run_block(const void *context, int block, int member)
{
    const linear *job = context;
    const td_cpu_state *state = job->call->state;
    const td_weight *matrix = &state->weights[job->call->op->matrix];
    const bool is_head = job->call->op->kind == TD_STEP_HEAD;
    const int first = block * job->block;
    float *widened = td_cpu_scratch(state, member);
    td_product product = {
        .out = is_head ? state->logits + first : widened + (size_t)job->block * matrix->columns,
        .out_stride = (size_t)(is_head ? matrix->rows : job->block),
        .x = job->x,
        .weights = (const char *)matrix->data +
                   (size_t)first * matrix->columns * td_dtype_size(state->shape.dtype),
        .dtype = state->shape.dtype,
        .rows = job->rows,
        .features = TD_MIN(job->block, matrix->rows - first),
        .depth = matrix->columns,
    };

    multiply(state, &product, widened);
    for (int row = 0; !is_head && row < job->rows; row++) {
        sink(job->call, row, first, product.out + row * product.out_stride, product.features);
    }
}

static void run(const td_cpu_call *call, int first_output, int rows)
{
    const td_cpu_state *state = call->state;
    const float *const sources[] = {
        [TD_FROM_RESIDUAL] = state->normed,
        [TD_FROM_ATTENDED] = state->attended,
        [TD_FROM_HIDDEN] = state->hidden,
    };
    const int features = state->weights[call->op->matrix].rows;

    // Several blocks for each member even out their speeds; BLAS wants them wide.
    const int blocks = td_team_size(state->team) * (rows < BLAS_ROWS ? 6 : 2);
    const int block = TD_ROUND_UP(TD_DIVIDE_UP(features, blocks), 16);
    const linear job = {call, sources[call->op->source], rows, first_output,
                        TD_MIN(block, TD_CPU_BLOCK_FEATURES)};

    if (call->op->source == TD_FROM_RESIDUAL) {
        td_team_run(state->team, rows, normalize_row, &job);
    }
    td_team_run(state->team, TD_DIVIDE_UP(features, job.block), run_block, &job);
}

void td_cpu_linear(const td_cpu_call *call)
{
    run(call, 0, call->step->size.rows);
}

void td_cpu_logits(const td_cpu_call *call, int first, int count)
{
    run(call, first, count);
}
