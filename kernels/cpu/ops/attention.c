// Attention. A member of the team takes a strip of one head's queries through both products, so it
// holds the scores of that strip alone.
#include <float.h>

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/matrix.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/shapes/rules.h"
#include "kernels/step/sampling.h"

#define STRIP_ROWS 96

// A strip has fewer rows where its scores would be more than this.
#define STRIP_SCORES ((int64_t)1 << 18)

typedef struct {
    const td_cpu_lane *lane;
    const td_attention *attention;
    td_dtype dtype; // of the arithmetic
    int64_t rows;   // of a strip
    int64_t strips; // of a head
    char *scratch;  // for each member: scores, results, and the strip's scratch
    size_t scores_bytes;
    size_t results_bytes;
    size_t member_bytes;
} strip_plan;

typedef struct {
    float *scores;
    int64_t count;
    float scale;
} score_run;

// A NaN becomes +inf, as either makes its query's result NaN.
TD_INLINE void loops(const score_run run)
{
    TD_SIMD
    for (int64_t i = 0; i < run.count; i++) {
        run.scores[i] = TD_MIN(run.scores[i] * run.scale, INFINITY);
    }
}

TD_VECTORIZE(scale_scores, loops, score_run)

// Each replaces scores by their shares of the softmax, not yet normalized, and returns the total.
static double share_floats(const td_cpu_lane *lane, float *scores, int64_t count, float scale)
{
    const int64_t padded = td_strip_stride(count);

    scale_scores(lane, (score_run){scores, count, scale});
    for (int64_t i = count; i < padded; i++) {
        scores[i] = -INFINITY;
    }

    const float best = lane->vector->maximum(scores, (size_t)padded);
    const float total = lane->vector->exponentiate(scores, scores, best, TD_LOG2_E, (size_t)padded);
    return best == INFINITY ? NAN : total;
}

static double share_doubles(double *scores, int64_t count, double scale)
{
    double best = -DBL_MAX;
    double total = 0;

    for (int64_t i = 0; i < count; i++) {
        scores[i] *= scale;
        best = fmax(best, scores[i]);
    }
    for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
        scores[i] = exp(scores[i] - best);
        total += scores[i];
    }
    return total;
}

static void scale_row(void *row, td_dtype dtype, int64_t count, double factor)
{
    if (dtype == TD_F32) {
        TD_SIMD
        for (int64_t i = 0; i < count; i++) {
            ((float *)row)[i] *= (float)factor;
        }
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        ((double *)row)[i] *= factor;
    }
}

static td_matrix rows_from(const td_attention *attention, const td_matrix *matrix, int64_t head,
                           int64_t row)
{
    return td_matrix_at(*matrix, td_batch_offset(matrix, &attention->batch, head) +
                                     row * matrix->row_stride);
}

static void attend_strip(const strip_plan *job, int64_t head, int64_t first, char *scores)
{
    const td_attention *attention = job->attention;
    const size_t size = td_dtype_size(job->dtype);
    const int64_t rows = TD_MIN(attention->queries - first, job->rows);
    const int64_t keys = td_keys_seen(attention, first + rows - 1);
    const int64_t stride = td_strip_stride(keys);
    char *results = scores + job->scores_bytes;
    char *scratch = results + job->results_bytes;
    double totals[STRIP_ROWS];

    const td_strip scoring = {
        .sums = scores,
        .dtype = job->dtype,
        .a = rows_from(attention, &attention->q, head, first),
        .b = td_transposed(rows_from(attention, &attention->k, head, 0)),
        .rows = rows,
        .depth = attention->size,
        .columns = keys,
    };
    td_multiply_strip(job->lane, &scoring, scratch);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t seen = td_keys_seen(attention, first + row);
        void *own = scores + row * stride * size;

        totals[row] = job->dtype == TD_F32
                          ? share_floats(job->lane, own, seen, (float)attention->scale)
                          : share_doubles(own, seen, attention->scale);
        memset((char *)own + seen * size, 0, (keys - seen) * size);
    }

    const td_strip mixing = {
        .sums = results,
        .dtype = job->dtype,
        .a = {job->dtype, scores, stride, 1, {0}},
        .b = rows_from(attention, &attention->v, head, 0),
        .rows = rows,
        .depth = keys,
        .columns = attention->value_size,
    };
    td_multiply_strip(job->lane, &mixing, scratch);
    for (int64_t row = 0; row < rows; row++) {
        const td_matrix out = rows_from(attention, &attention->out, head, first + row);
        void *own = results + row * td_strip_stride(mixing.columns) * size;

        scale_row(own, job->dtype, mixing.columns, totals[row] == 0 ? 0 : 1 / totals[row]);
        td_convert_run(job->lane, out.data, out.dtype, own, job->dtype, mixing.columns);
    }
}

static void attend_strips(const void *context, int64_t from, int64_t to, int member)
{
    const strip_plan *job = context;

    for (int64_t strip = from; strip < to && td_keep_going(); strip++) {
        attend_strip(job, strip / job->strips, strip % job->strips * job->rows,
                     job->scratch + member * job->member_bytes);
    }
}

td_status td_cpu_attend(td_op_call *call, const td_attention *attention, td_error *error)
{
    const int64_t longest = TD_MAX(attention->keys, TD_MAX(attention->size, attention->value_size));
    const int64_t rows =
        TD_MIN(TD_MIN(attention->queries, STRIP_ROWS), TD_DIVIDE_UP(STRIP_SCORES, longest));
    strip_plan job = {
        .lane = call->cpu,
        .attention = attention,
        .dtype = td_compute_dtype(attention->out.dtype),
        .rows = rows,
        .strips = TD_DIVIDE_UP(attention->queries, rows),
    };
    const size_t size = td_dtype_size(job.dtype);

    job.scores_bytes = rows * td_strip_stride(attention->keys) * size;
    job.results_bytes = rows * td_strip_stride(attention->value_size) * size;
    job.member_bytes = TD_ROUND_UP(
        job.scores_bytes + job.results_bytes + td_strip_scratch(rows, longest, longest) * size, 64);
    TD_TRY(call->workspace(call, &job.scratch, job.member_bytes * td_team_size(job.lane->team),
                           error));
    td_parallel_for(job.lane, td_batch_count(&attention->batch) * job.strips,
                    td_grain_for(rows * attention->keys * attention->size), attend_strips, &job);
    return TD_OK;
}

td_status td_attention_on_cpu(td_op_call *call, td_error *error)
{
    const td_attention attention = td_with_groups_joined(td_attention_of(call));

    return td_cpu_attend(call, &attention, error);
}
