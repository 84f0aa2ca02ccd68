// Counts calls, tokens, times and errors, and sums them up.
#include "clients/cli/bench/stats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/figures.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

td_bench_stats *td_bench_stats_new(void)
{
    td_bench_stats *stats = TD_NEW(td_bench_stats, 1);

    if (stats) {
        pthread_mutex_init(&stats->lock, NULL);
    }
    return stats;
}

void td_bench_stats_free(td_bench_stats *stats)
{
    pthread_mutex_destroy(&stats->lock);
    td_free(stats);
}

// ---- Times ----

// As in a floating-point number: how many low bits were dropped, and then the bits that are left.
static size_t bucket_of(uint64_t nanoseconds)
{
    const int dropped = TD_MAX(63 - __builtin_clzll(nanoseconds | 1) - TD_HISTOGRAM_PRECISION, 0);
    return ((size_t)dropped << TD_HISTOGRAM_PRECISION) + (nanoseconds >> dropped);
}

static double middle_of(size_t bucket)
{
    const int dropped = TD_MAX((int)(bucket >> TD_HISTOGRAM_PRECISION) - 1, 0);
    return ldexp((double)(bucket - ((size_t)dropped << TD_HISTOGRAM_PRECISION)) + 0.5, dropped);
}

void td_histogram_add(td_histogram *times, double seconds, size_t count)
{
    const uint64_t nanoseconds = (uint64_t)(seconds * 1e9);
    uint64_t longest = times->longest;

    while (nanoseconds > longest &&
           !atomic_compare_exchange_weak(&times->longest, &longest, nanoseconds)) {
    }
    times->counts[bucket_of(nanoseconds)] += count;
}

static json_t *microseconds(double nanoseconds)
{
    return td_figure_json(round(nanoseconds) / 1e3);
}

// The least time that `percent` of the `count` samples do not pass.
static double percentile(const td_histogram *times, uint64_t count, uint64_t percent)
{
    const uint64_t rank = TD_DIVIDE_UP(count * percent, 100);
    size_t bucket = 0;

    for (uint64_t seen = times->counts[0]; seen < rank;) {
        seen += times->counts[++bucket];
    }
    return fmin(middle_of(bucket), (double)times->longest);
}

static json_t *summarize(const td_histogram *times)
{
    uint64_t count = 0;
    double sum = 0;

    for (size_t bucket = 0; bucket < TD_HISTOGRAM_BUCKETS; bucket++) {
        const uint64_t samples = times->counts[bucket];
        count += samples;
        sum += (double)samples * fmin(middle_of(bucket), (double)times->longest);
    }
    if (count == 0) {
        return json_null();
    }
    // clang-format off
    return json_pack("{sI so so so so so}",
                     "count", (json_int_t)count,
                     "mean", microseconds(sum / (double)count),
                     "p50", microseconds(percentile(times, count, 50)),
                     "p90", microseconds(percentile(times, count, 90)),
                     "p99", microseconds(percentile(times, count, 99)),
                     "max", microseconds((double)times->longest));
    // clang-format on
}

// ---- Errors ----

void td_bench_stats_fail(td_bench_stats *stats, const tensord_error *error)
{
    size_t at = 0;

    pthread_mutex_lock(&stats->lock);
    while (at < stats->code_count && strcmp(stats->errors[at].first.code, error->code) != 0) {
        at++;
    }
    if (at == TD_BENCH_CODES) { // the last place then stands for all the rest
        at--;
        snprintf(stats->errors[at].first.code, sizeof error->code, "other");
    } else if (at == stats->code_count) {
        stats->errors[stats->code_count++].first = *error;
    }
    stats->errors[at].count++;
    stats->failures++;
    pthread_mutex_unlock(&stats->lock);
}

static json_t *count_errors(td_bench_stats *stats)
{
    json_t *counts = json_object();

    pthread_mutex_lock(&stats->lock);
    for (size_t i = 0; counts && i < stats->code_count; i++) {
        const td_bench_error *error = &stats->errors[i];
        if (json_object_set_new(counts, error->first.code, json_integer(error->count)) != 0) {
            json_decref(counts);
            counts = NULL;
        }
    }
    pthread_mutex_unlock(&stats->lock);
    return counts;
}

void td_bench_stats_report_errors(td_bench_stats *stats, const char *context)
{
    pthread_mutex_lock(&stats->lock);
    for (size_t i = 0; i < stats->code_count; i++) {
        const td_bench_error *error = &stats->errors[i];
        td_report("%s: %s %s: %s", context, td_count_text(error->count).text, error->first.code,
                  error->first.message);
    }
    pthread_mutex_unlock(&stats->lock);
}

// ---- The whole ----

json_t *td_bench_stats_figures(td_bench_stats *stats, int64_t streams, double seconds)
{
    const json_int_t calls = stats->calls;
    const json_int_t tokens = stats->tokens;

    // clang-format off
    return json_pack("{sI sf sI sI sI so so so so so so}",
                     "streams", (json_int_t)streams,
                     "seconds", seconds,
                     "calls", calls,
                     "failed_calls", (json_int_t)stats->failures,
                     "tokens", tokens,
                     "calls_per_second", td_figure_json((double)calls / seconds),
                     "tokens_per_second", td_figure_json((double)tokens / seconds),
                     "first_token_us", summarize(&stats->first_token),
                     "token_gap_us", summarize(&stats->token_gap),
                     "call_us", summarize(&stats->call),
                     "errors", count_errors(stats));
    // clang-format on
}
