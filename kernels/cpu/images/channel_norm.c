// batch_norm, group_norm and their gradients, with sums in f64. One member takes a whole set, or
// for the parameters' gradients a whole channel, so every sum has a fixed order.
#include "kernels/ops/shapes/channel_norm.h"

#include "kernels/cpu/images/image.h"

// normalized = centered(x) * scale
typedef struct {
    double mean;
    double remainder; // what the mean lacks
    double scale;
} moments;

typedef struct {
    const td_op_call *call;
    td_channel_norm norm;
    td_dtype dtype;   // in which runs are read and written: f32 or f64
    moments *of_sets; // for a gradient
} norm_job;

// ---- The arithmetic of a run ----

// The sums of some factors, and of each times its centered x.
typedef struct {
    double plain;
    double weighted;
} sums;

typedef struct {
    enum {
        SUM_DISTANCES, // the factors are the centered x
        SUM_GRADIENTS,
        NORMALIZE,      // out = centered(x) * slope + level
        SCALE_GRADIENT, // out = grad * gain
        DIFFERENTIATE,  // out = grad * gain - (centered(x) * slope + level)
    } action;
    td_dtype dtype;
    const void *x;
    const void *grad;
    int64_t count;
    moments own;
    double slope;
    double level;
    double gain;
    void *out; // sums, or values
} arithmetic;

#define X(i) (td_load_real(run.x, i, dtype) - run.own.mean - run.own.remainder)
#define GRAD(i) td_load_real(run.grad, i, dtype)

#define SUM(factor)                                                                                \
    _Pragma("omp simd reduction(+ : plain, weighted)") for (int64_t i = 0; i < run.count; i++)     \
    {                                                                                              \
        plain += (factor);                                                                         \
        weighted += (factor)*X(i);                                                                 \
    }                                                                                              \
    *(sums *)run.out = (sums){plain, weighted};                                                    \
    break

#define WRITE(result)                                                                              \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        if (dtype == TD_F32) {                                                                     \
            ((float *)run.out)[i] = (float)(result);                                               \
        } else {                                                                                   \
            ((double *)run.out)[i] = (result);                                                     \
        }                                                                                          \
    }                                                                                              \
    break

// The mean is split between two floats, which hold enough of it.
TD_INLINE void normalize_floats(const arithmetic run)
{
    const float mean = (float)(run.own.mean + run.own.remainder);
    const float rest = isfinite(mean) ? (float)(run.own.mean - mean + run.own.remainder) : 0;

    TD_SIMD
    for (int64_t i = 0; i < run.count; i++) {
        ((float *)run.out)[i] =
            (((const float *)run.x)[i] - mean - rest) * (float)run.slope + (float)run.level;
    }
}

TD_INLINE void compute_as(const arithmetic run, td_dtype dtype)
{
    double plain = 0;
    double weighted = 0;

    switch (run.action) {
    case SUM_DISTANCES:
        SUM(X(i));
    case SUM_GRADIENTS:
        SUM(GRAD(i));
    case NORMALIZE:
        if (dtype == TD_F32) {
            normalize_floats(run);
            break;
        }
        WRITE(X(i) * run.slope + run.level);
    case SCALE_GRADIENT:
        WRITE(GRAD(i) * run.gain);
    case DIFFERENTIATE:
        WRITE(GRAD(i) * run.gain - (X(i) * run.slope + run.level));
    }
}

TD_INLINE void loops(const arithmetic *run)
{
    if (run->dtype == TD_F32) {
        compute_as(*run, TD_F32);
    } else {
        compute_as(*run, TD_F64);
    }
}

TD_VECTORIZE(compute, loops, const arithmetic *)

// ---- Walking planes ----

// Walks some planes of x, a run at a time.
typedef struct {
    const norm_job *job;
    int64_t plane;
    int64_t plane_step;
    int64_t planes_left;
    int64_t length; // of a plane, or of several that count as one
    int64_t done;   // of the plane

    // The run that next_run has found.
    int64_t first;
    int64_t count;
    int64_t channel;
} cursor;

static cursor channel_cursor(const norm_job *job, int64_t channel)
{
    return (cursor){job, channel, job->norm.channels, job->norm.batch, .length = job->norm.plane};
}

static int64_t planes_in_a_set(const td_channel_norm *norm)
{
    return norm->groups ? norm->channels / norm->groups : norm->batch;
}

static cursor set_cursor(const norm_job *job, int64_t set)
{
    const int64_t planes = planes_in_a_set(&job->norm);

    return job->norm.groups ? (cursor){job, set * planes, 1, planes, .length = job->norm.plane}
                            : channel_cursor(job, set);
}

// Returns false at the end.
static bool next_run(cursor *at)
{
    const td_channel_norm *norm = &at->job->norm;

    if (at->done == at->length) {
        at->plane += at->plane_step;
        at->planes_left--;
        at->done = 0;
    }
    if (at->planes_left <= 0 || at->length == 0 || !td_keep_going()) {
        return false;
    }
    at->first = at->plane * norm->plane + at->done;
    at->count = TD_MIN(at->length - at->done, TD_RUN);
    at->channel = at->plane % norm->channels;
    at->done += at->count;
    return true;
}

// Without an `out` for sums, it writes to the first output.
static void compute_run(const cursor *at, arithmetic run)
{
    const norm_job *job = at->job;
    const td_cpu_lane *lane = job->call->cpu;
    const td_tensor *y = &job->call->outputs[0];
    const bool writes = !run.out;
    td_run x;
    td_run grad;

    run.dtype = job->dtype;
    run.count = at->count;
    run.x = td_view_run(lane, &x, run.dtype, &job->norm.x, at->first, run.count);
    if (run.action != SUM_DISTANCES && run.action != NORMALIZE) {
        run.grad = td_view_run(lane, &grad, run.dtype, &job->norm.grad, at->first, run.count);
    }
    run.out = writes ? td_place_run(&x, run.dtype, y, at->first) : run.out;
    compute(lane, &run);
    if (writes) {
        td_write_run_as(lane, y, at->first, run.out, run.dtype, run.count);
    }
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
    statistics total = {0};
    cursor at = set_cursor(job, set);

    if (job->norm.groups) { // whose planes follow each other
        at.length *= at.planes_left;
        at.planes_left = 1;
    }
    while (next_run(&at)) {
        sums part;

        compute_run(&at, (arithmetic){SUM_DISTANCES, .own = {.mean = center}, .out = &part});
        total.mean += part.plain;
        total.variance += part.weighted;
    }
    return (statistics){total.mean / set_size(&job->norm), total.variance / set_size(&job->norm),
                        0};
}

// For f32, the sums have so many digits to spare that the set's first value will do.
static double guess_mean(const norm_job *job, int64_t set)
{
    if (job->dtype == TD_F64 || set_size(&job->norm) == 0) {
        return means_around(job, set, 0).mean;
    }

    const double first =
        value_at(job, &job->norm.x, set_cursor(job, set).plane * job->norm.plane, 0);
    return isfinite(first) ? first : 0;
}

// Distances from a first guess give the digits that a large mean would lose.
static statistics measure(const norm_job *job, int64_t set)
{
    const double guess = guess_mean(job, set);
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

    (void)member;
    for (int64_t set = from; set < to && td_keep_going(); set++) {
        const statistics of_set = statistics_of(job, set);
        const moments own = moments_of(job, of_set);

        for (cursor at = set_cursor(job, set); next_run(&at);) {
            const double gain = own.scale * value_at(job, &job->norm.gamma, at.channel, 1);
            const double shift = value_at(job, &job->norm.beta, at.channel, 0);

            compute_run(&at, (arithmetic){NORMALIZE, .own = own, .slope = gain, .level = shift});
        }
        if (!job->norm.groups) {
            update_running(job, set, of_set);
        }
    }
}

// ---- Their gradients ----

// Adds to the sums of grad, and of grad times the normalized x.
static void add_run(sums *total, const cursor *at, moments own, double gain)
{
    sums part;

    compute_run(at, (arithmetic){SUM_GRADIENTS, .own = own, .out = &part});
    total->plain += part.plain * gain;
    total->weighted += part.weighted * own.scale * gain;
}

// Statistics that were measured depend on x too. That takes from the gradient its mean, and its
// part along the normalized x.
static void differentiate_set(const norm_job *job, int64_t set, moments own)
{
    const td_channel_norm *norm = &job->norm;
    sums total = {0, 0};

    for (cursor at = set_cursor(job, set); norm->measures && next_run(&at);) {
        add_run(&total, &at, own, value_at(job, &norm->gamma, at.channel, 1));
    }

    arithmetic run = {
        .action = norm->measures ? DIFFERENTIATE : SCALE_GRADIENT,
        .own = own,
        .slope = total.weighted / set_size(norm) * own.scale * own.scale,
        .level = total.plain / set_size(norm) * own.scale,
    };
    for (cursor at = set_cursor(job, set); next_run(&at);) {
        run.gain = value_at(job, &norm->gamma, at.channel, 1) * own.scale;
        compute_run(&at, run);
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

    (void)member;
    for (int64_t channel = from; channel < to; channel++) {
        sums total = {0, 0};

        for (cursor at = channel_cursor(job, channel); next_run(&at);) {
            const int64_t set = job->norm.groups ? at.plane / planes_in_a_set(&job->norm) : channel;

            add_run(&total, &at, job->of_sets[set], 1);
        }
        write_pair(job, channel, total.weighted, total.plain);
    }
}

td_status td_channel_norm_on_cpu(td_op_call *call, td_error *error)
{
    norm_job job = {call, td_channel_norm_of(call), TD_F32, NULL};
    const td_channel_norm *norm = &job.norm;
    const int64_t sets = norm->groups ? norm->batch * norm->groups : norm->channels;
    const int64_t grain = td_grain_for(planes_in_a_set(norm) * norm->plane);

    job.dtype = td_promote(td_promote(job.dtype, norm->x.dtype), norm->grad.dtype);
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
