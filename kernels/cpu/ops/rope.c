// qk_norm_rope: the RMS norm of each head, and then a rotation of its halves.
#include "kernels/cpu/ops/elements.h"
#include "kernels/ops/shapes/norm.h"

#define PAIRS 256 // at a time

typedef struct {
    const td_op_call *call;
    const td_tensor *out;
    td_rope_terms terms;
} rotation;

typedef struct {
    double low[PAIRS];
    double high[PAIRS];
} pairs;

static void read_pairs(const rotation *job, pairs *out, const td_tensor *tensor, int64_t first,
                       int64_t distance, int64_t count)
{
    td_read_run(job->call->cpu, out->low, tensor, first, count);
    td_read_run(job->call->cpu, out->high, tensor, first + distance, count);
}

static double scale_of(const rotation *job, int64_t head)
{
    const int64_t size = job->terms.size;
    double values[TD_RUN];
    double squares = 0;

    for (int64_t column = 0; column < size && td_keep_going(); column += TD_RUN) {
        const int64_t count = TD_MIN(size - column, TD_RUN);

        td_read_run(job->call->cpu, values, &job->terms.x, head * size + column, count);
        for (int64_t i = 0; i < count; i++) {
            squares += values[i] * values[i];
        }
    }
    return 1 / sqrt(squares / (double)size + job->call->attributes.eps);
}

static void rotate_head(const rotation *job, int64_t head)
{
    const td_rope_terms *terms = &job->terms;
    const int64_t half = terms->size / 2;
    const int64_t angles = td_walk_offset(&terms->walk, 0, head) * terms->angles;
    const double scale = scale_of(job, head);
    pairs x;
    pairs weight;
    pairs cosine;
    pairs sine;

    for (int64_t column = 0; column < half && td_keep_going(); column += PAIRS) {
        const int64_t count = TD_MIN(half - column, PAIRS);
        const int64_t first = head * terms->size + column;

        read_pairs(job, &x, &terms->x, first, half, count);
        read_pairs(job, &weight, &terms->weight, column, half, count);
        read_pairs(job, &cosine, &terms->cos, angles + column, terms->angles - half, count);
        read_pairs(job, &sine, &terms->sin, angles + column, terms->angles - half, count);
        for (int64_t i = 0; i < count; i++) {
            const double low = x.low[i] * scale * weight.low[i];
            const double high = x.high[i] * scale * weight.high[i];

            x.low[i] = low * cosine.low[i] - high * sine.low[i];
            x.high[i] = high * cosine.high[i] + low * sine.high[i];
        }
        td_write_run(job->call->cpu, job->out, first, x.low, count);
        td_write_run(job->call->cpu, job->out, first + half, x.high, count);
    }
}

static void rotate_heads(const void *context, int64_t from, int64_t to, int member)
{
    (void)member;
    for (int64_t head = from; head < to; head++) {
        rotate_head(context, head);
    }
}

td_status td_rope_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    for (int output = 0; output < 2; output++) {
        const rotation job = {call, &call->outputs[output], td_rope_terms_of(call, output)};

        td_parallel_for(call->cpu, job.terms.heads, td_grain_for(job.terms.size), rotate_heads,
                        &job);
    }
    return TD_OK;
}
