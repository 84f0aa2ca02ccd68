// batch_norm, group_norm and their gradients, in f64. One member takes a whole set, or for the
// parameters' gradients a whole channel, so every sum has a fixed order.
#include "kernels/ops/shapes/channel_norm.h"

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

// normalized = centered(x) * scale
typedef struct {
    double mean;
    double remainder; // of the mean, beyond what one f64 holds
    double scale;
} moments;

static inline double centered(double x, moments own)
{
    return x - own.mean - own.remainder;
}

typedef struct {
    const td_op_call *call;
    td_channel_norm norm;
    moments *of_sets; // for a gradient
} norm_job;

// Walks some planes of x, a run at a time.
typedef struct {
    const norm_job *job;
    int64_t plane;
    int64_t plane_step;
    int64_t planes_left;
    int64_t done; // of the plane

    // The run that next_run has read.
    int64_t first;
    int64_t count;
    int64_t channel;
} cursor;

static cursor channel_cursor(const norm_job *job, int64_t channel)
{
    return (cursor){job, channel, job->norm.channels, .planes_left = job->norm.batch};
}

static int64_t planes_in_a_set(const td_channel_norm *norm)
{
    return norm->groups ? norm->channels / norm->groups : norm->batch;
}

static cursor set_cursor(const norm_job *job, int64_t set)
{
    const int64_t planes = planes_in_a_set(&job->norm);

    return job->norm.groups ? (cursor){job, set * planes, 1, .planes_left = planes}
                            : channel_cursor(job, set);
}

// Reads x, and if `grad` is not NULL the gradient too. Returns false at the end.
static bool next_run(cursor *at, double *x, double *grad)
{
    const td_channel_norm *norm = &at->job->norm;

    if (at->done == norm->plane) {
        at->plane += at->plane_step;
        at->planes_left--;
        at->done = 0;
    }
    if (at->planes_left <= 0 || norm->plane == 0 || !td_keep_going()) {
        return false;
    }
    at->first = at->plane * norm->plane + at->done;
    at->count = TD_MIN(norm->plane - at->done, TD_RUN);
    at->channel = at->plane % norm->channels;
    at->done += at->count;
    td_read_run(at->job->call->cpu, x, &norm->x, at->first, at->count);
    if (grad) {
        td_read_run(at->job->call->cpu, grad, &norm->grad, at->first, at->count);
    }
    return true;
}

static double value_at(const norm_job *job, const td_tensor *vector, int64_t index, double fallback)
{
    if (td_is_present(vector)) {
        td_read_run(job->call->cpu, &fallback, vector, index, 1);
    }
    return fallback;
}

// Writes one channel's value to the second output, and one to the third.
static void write_pair(const norm_job *job, int64_t channel, double second, double third)
{
    td_write_run(job->call->cpu, &job->call->outputs[1], channel, &second, 1);
    td_write_run(job->call->cpu, &job->call->outputs[2], channel, &third, 1);
}

// ---- Statistics ----

typedef struct {
    double mean;
    double variance;
    double remainder;
} statistics;

static double set_size(const td_channel_norm *norm)
{
    return (double)(planes_in_a_set(norm) * norm->plane);
}

// The means of x - center, and of its square.
static statistics means_around(const norm_job *job, int64_t set, double center)
{
    statistics sums = {0};
    double x[TD_RUN];

    for (cursor at = set_cursor(job, set); next_run(&at, x, NULL);) {
        double plain = 0;
        double squared = 0;

#pragma omp simd reduction(+ : plain, squared)
        for (int64_t i = 0; i < at.count; i++) {
            plain += x[i] - center;
            squared += (x[i] - center) * (x[i] - center);
        }
        sums.mean += plain;
        sums.variance += squared;
    }
    return (statistics){sums.mean / set_size(&job->norm), sums.variance / set_size(&job->norm), 0};
}

// Distances from a first guess give the digits that a large mean would lose.
static statistics measure(const norm_job *job, int64_t set)
{
    const double guess = means_around(job, set, 0).mean;
    const statistics rest = means_around(job, set, guess);
    const double variance = rest.variance - rest.mean * rest.mean;

    return (statistics){guess, variance < 0 ? 0 : variance, isfinite(guess) ? rest.mean : 0};
}

static statistics running(const norm_job *job, int64_t channel)
{
    return (statistics){value_at(job, &job->norm.running_mean, channel, NAN),
                        value_at(job, &job->norm.running_var, channel, NAN), 0};
}

static statistics statistics_of(const norm_job *job, int64_t set)
{
    return job->norm.measures ? measure(job, set) : running(job, set);
}

static moments moments_of(const norm_job *job, statistics of_set)
{
    return (moments){of_set.mean, of_set.remainder,
                     1 / sqrt(of_set.variance + job->call->attributes.eps)};
}

// The running variance is the unbiased one. With none so far, the batch's statistics start them.
static void update_running(const norm_job *job, int64_t channel, statistics batch)
{
    const double count = set_size(&job->norm);
    const double share = job->call->attributes.momentum;
    const statistics old = running(job, channel);
    const double mean = batch.mean + batch.remainder;
    const double unbiased = batch.variance * count / (count - 1);

    if (!job->norm.measures || count == 0) {
        write_pair(job, channel, old.mean, old.variance);
    } else if (!td_is_present(&job->norm.running_mean)) {
        write_pair(job, channel, mean, unbiased);
    } else {
        write_pair(job, channel, old.mean * (1 - share) + mean * share,
                   old.variance * (1 - share) + unbiased * share);
    }
}

// ---- The norms ----

static void normalize_sets(const void *context, int64_t from, int64_t to, int member)
{
    const norm_job *job = context;
    double x[TD_RUN];

    (void)member;
    for (int64_t set = from; set < to && td_keep_going(); set++) {
        const statistics of_set = statistics_of(job, set);
        const moments own = moments_of(job, of_set);

        for (cursor at = set_cursor(job, set); next_run(&at, x, NULL);) {
            const double gain = own.scale * value_at(job, &job->norm.gamma, at.channel, 1);
            const double shift = value_at(job, &job->norm.beta, at.channel, 0);

            TD_SIMD
            for (int64_t i = 0; i < at.count; i++) {
                x[i] = centered(x[i], own) * gain + shift;
            }
            td_write_run(job->call->cpu, &job->call->outputs[0], at.first, x, at.count);
        }
        if (!job->norm.groups) {
            update_running(job, set, of_set);
        }
    }
}

// ---- Their gradients ----

// The sums of grad, and of grad times the normalized x.
typedef struct {
    double plain;
    double weighted;
} gradient_sums;

static void add_run(gradient_sums *sums, const double *x, const double *grad, int64_t count,
                    moments own, double gain)
{
    double plain = 0;
    double weighted = 0;

#pragma omp simd reduction(+ : plain, weighted)
    for (int64_t i = 0; i < count; i++) {
        plain += grad[i];
        weighted += grad[i] * centered(x[i], own);
    }
    sums->plain += plain * gain;
    sums->weighted += weighted * own.scale * gain;
}

// Statistics that were measured depend on x too. That takes from the gradient its mean, and its
// part along the normalized x.
static void differentiate_set(const norm_job *job, int64_t set, moments own)
{
    const td_channel_norm *norm = &job->norm;
    gradient_sums sums = {0, 0};
    double x[TD_RUN];
    double grad[TD_RUN];

    for (cursor at = set_cursor(job, set); norm->measures && next_run(&at, x, grad);) {
        add_run(&sums, x, grad, at.count, own, value_at(job, &norm->gamma, at.channel, 1));
    }

    const double level = sums.plain / set_size(norm);
    const double slope = sums.weighted / set_size(norm) * own.scale;
    for (cursor at = set_cursor(job, set); next_run(&at, x, grad);) {
        const double gain = value_at(job, &norm->gamma, at.channel, 1);

        for (int64_t i = 0; i < at.count; i++) {
            const double taken = norm->measures ? level + centered(x[i], own) * slope : 0;

            grad[i] = (grad[i] * gain - taken) * own.scale;
        }
        td_write_run(job->call->cpu, &job->call->outputs[0], at.first, grad, at.count);
    }
}

static void differentiate_sets(const void *context, int64_t from, int64_t to, int member)
{
    const norm_job *job = context;

    (void)member;
    for (int64_t set = from; set < to && td_keep_going(); set++) {
        job->of_sets[set] = moments_of(job, statistics_of(job, set));
        differentiate_set(job, set, job->of_sets[set]);
    }
}

static void differentiate_channels(const void *context, int64_t from, int64_t to, int member)
{
    const norm_job *job = context;
    double x[TD_RUN];
    double grad[TD_RUN];

    (void)member;
    for (int64_t channel = from; channel < to; channel++) {
        gradient_sums sums = {0, 0};

        for (cursor at = channel_cursor(job, channel); next_run(&at, x, grad);) {
            const int64_t set = job->norm.groups ? at.plane / planes_in_a_set(&job->norm) : channel;

            add_run(&sums, x, grad, at.count, job->of_sets[set], 1);
        }
        write_pair(job, channel, sums.weighted, sums.plain);
    }
}

td_status td_channel_norm_on_cpu(td_op_call *call, td_error *error)
{
    norm_job job = {call, td_channel_norm_of(call), NULL};
    const td_channel_norm *norm = &job.norm;
    const int64_t sets = norm->groups ? norm->batch * norm->groups : norm->channels;
    const int64_t grain = td_grain_for(planes_in_a_set(norm) * norm->plane);

    if (!td_is_present(&norm->grad)) {
        td_parallel_for(call->cpu, sets, grain, normalize_sets, &job);
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &job.of_sets, sets * sizeof(moments), error));
    td_parallel_for(call->cpu, sets, grain, differentiate_sets, &job);
    td_parallel_for(call->cpu, norm->channels, td_grain_for(norm->batch * norm->plane),
                    differentiate_channels, &job);
    return TD_OK;
}
