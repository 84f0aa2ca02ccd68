// Pools each output's rows into a vector, and takes that through dense ops.
#include "kernels/cpu/step/pool.h"

#include <math.h>

#include "kernels/cpu/step/norm.h"

static float *pooled_row(const td_cpu_state *state, int output)
{
    return state->pooled + (size_t)output * td_padded(state->shape.pooled_width);
}

// The last op's copy is the one that stays.
static void publish(const td_cpu_state *state, int output)
{
    const size_t width = (size_t)state->shape.vector_width;

    memcpy(state->results.vectors + output * width, pooled_row(state, output),
           width * sizeof(float));
}

static void take_maximum(float *out, const float *rows, int count, int width)
{
    memcpy(out, rows, width * sizeof(float));
    for (int i = 1; i < count; i++) {
        const float *row = rows + (size_t)i * td_padded(width);

        for (int j = 0; j < width; j++) {
            out[j] = row[j] > out[j] || isnan(row[j]) ? row[j] : out[j];
        }
    }
}

// `skipped` rows of the text come before these.
static void take_mean(float *out, const float *rows, int count, int width, int skipped,
                      td_text_pooling pooling)
{
    float total = 0;

    memset(out, 0, width * sizeof(float));
    for (int i = 0; i < count; i++) {
        const float *row = rows + (size_t)i * td_padded(width);
        const float weight = pooling == TD_WEIGHTED_MEAN_OF_ROWS ? (float)(skipped + i + 1) : 1;

        total += weight;
#pragma omp simd
        for (int j = 0; j < width; j++) {
            out[j] += weight * row[j];
        }
    }
    total = pooling == TD_ROOT_MEAN_OF_ROWS ? sqrtf(total) : total;
    for (int j = 0; j < width; j++) {
        out[j] /= total;
    }
}

static void pool_text(float *out, const td_cpu_call *call, int output)
{
    const int width = call->state->shape.width;
    const int first = call->step->packed[output].output;
    const td_tile text = call->step->packed[first].text;
    const int count = text.row + text.count - first;
    const float *rows = call->state->residual + (size_t)first * td_padded(width);

    switch (call->op->pooling) {
    case TD_FIRST_ROW:
        memcpy(out, rows, width * sizeof(float));
        break;
    case TD_LAST_ROW:
        memcpy(out, rows + (size_t)(count - 1) * td_padded(width), width * sizeof(float));
        break;
    case TD_MAX_OF_ROWS:
        take_maximum(out, rows, count, width);
        break;
    default:
        take_mean(out, rows, count, width, first - text.row, call->op->pooling);
    }
}

static void pool_output(const void *context, int output, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    float *out = pooled_row(state, output) + call->op->first_column;

    (void)member;
    if (state->shape.is_encoder) {
        pool_text(out, call, output);
    } else {
        const size_t row = (size_t)call->step->entries[output].output;

        td_cpu_normalize(out, state->residual + row * td_padded(state->shape.width),
                         state->shape.width, &call->op->norm, state->weights);
    }

    // A dense op reads the padding, where an earlier step may have left what is not finite.
    memset(out + state->shape.width, 0,
           (td_padded(state->shape.pooled_width) - call->op->first_column - state->shape.width) *
               sizeof(float));
    publish(state, output);
}

void td_cpu_pool_texts(const td_cpu_call *call)
{
    td_team_run(call->state->team, call->step->size.outputs, pool_output, call);
}

static float activate(float x, td_dense_activation activation)
{
    switch (activation) {
    case TD_DENSE_TANH:
        return tanhf(x);
    case TD_DENSE_RELU:
        return x < 0 ? 0 : x;
    case TD_DENSE_GELU:
        return x * erfcf(x * (float)-M_SQRT1_2) / 2;
    default:
        return x;
    }
}

static void dense_output(const void *context, int output, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_weight *matrix = &state->weights[call->op->matrix];
    const float *bias = call->op->has_bias ? state->weights[call->op->bias].data : NULL;
    float *vector = pooled_row(state, output);
    float *x = memcpy(td_cpu_scratch(state, member), vector, matrix->columns * sizeof(float));

    for (int i = 0; i < matrix->rows; i++) {
        const float *weights = (const float *)matrix->data + (size_t)i * matrix->columns;
        float sum = 0;

#pragma omp simd reduction(+ : sum) simdlen(16)
        for (int j = 0; j < matrix->columns; j++) {
            sum += weights[j] * x[j];
        }
        vector[i] = activate(sum + (bias ? bias[i] : 0), call->op->dense_activation);
    }
    publish(state, output);
}

void td_cpu_dense(const td_cpu_call *call)
{
    td_team_run(call->state->team, call->step->size.outputs, dense_output, call);
}
