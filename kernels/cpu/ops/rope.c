// qk_norm_rope: the RMS norm of each head, and then a rotation of its halves.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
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

TD_INLINE double scale_of(const rotation *job, int64_t head)
{
    const int64_t size = job->terms.size;
    double values[TD_RUN];
    double squares = 0;

    for (int64_t column = 0; column < size && td_keep_going(); column += TD_RUN) {
        const int64_t count = TD_MIN(size - column, TD_RUN);

        td_read_run(job->call->cpu, values, &job->terms.x, head * size + column, count);
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < count; i++) {
            squares += values[i] * values[i];
        }
    }
    return 1 / sqrt(squares / (double)size + job->call->attributes.eps);
}

// What neighbouring heads often share is read only when its place changes.
typedef struct {
    const rotation *job;
    int64_t head;
    int64_t weight_at;
    int64_t angles_at;
    pairs weight;
    pairs cosine;
    pairs sine;
} head_work;

TD_INLINE void loops(head_work *work)
{
    const rotation *job = work->job;
    const td_rope_terms *terms = &job->terms;
    const int64_t half = terms->size / 2;
    const int64_t angles = td_walk_offset(&terms->walk, 0, work->head) * terms->angles;
    const double scale = scale_of(job, work->head);
    pairs x;

    for (int64_t column = 0; column < half && td_keep_going(); column += PAIRS) {
        const int64_t count = TD_MIN(half - column, PAIRS);
        const int64_t first = work->head * terms->size + column;

        read_pairs(job, &x, &terms->x, first, half, count);
        if (work->weight_at != column) {
            work->weight_at = column;
            read_pairs(job, &work->weight, &terms->weight, column, half, count);
        }
        if (work->angles_at != angles + column) {
            work->angles_at = angles + column;
            read_pairs(job, &work->cosine, &terms->cos, angles + column, terms->angles - half,
                       count);
            read_pairs(job, &work->sine, &terms->sin, angles + column, terms->angles - half, count);
        }
        TD_SIMD
        for (int64_t i = 0; i < count; i++) {
            const double low = x.low[i] * scale * work->weight.low[i];
            const double high = x.high[i] * scale * work->weight.high[i];

            x.low[i] = low * work->cosine.low[i] - high * work->sine.low[i];
            x.high[i] = high * work->cosine.high[i] + low * work->sine.high[i];
        }
        td_write_run(job->call->cpu, job->out, first, x.low, count);
        td_write_run(job->call->cpu, job->out, first + half, x.high, count);
    }
}

TD_VECTORIZE(rotate_head, loops, head_work *)

static void rotate_heads(const void *context, int64_t from, int64_t to, int member)
{
    head_work work = {.job = context, .weight_at = -1, .angles_at = -1};

    (void)member;
    for (work.head = from; work.head < to; work.head++) {
        rotate_head(work.job->call->cpu, &work);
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
