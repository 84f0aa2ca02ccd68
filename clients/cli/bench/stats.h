// What a load test has seen. Its size is fixed, and any number of threads may add to it and read
// it.
#ifndef TD_CLI_BENCH_STATS_H
#define TD_CLI_BENCH_STATS_H

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "clients/c/tensord.h"

// Each doubling of a time has 2^7 buckets, so the middle of one is within 0.4% of all its samples.
#define TD_HISTOGRAM_PRECISION 7
#define TD_HISTOGRAM_BUCKETS ((64 - TD_HISTOGRAM_PRECISION + 1) << TD_HISTOGRAM_PRECISION)
#define TD_BENCH_CODES 32

// A histogram of nanoseconds.
typedef struct {
    _Atomic uint64_t counts[TD_HISTOGRAM_BUCKETS];
    _Atomic uint64_t longest;
} td_histogram;

typedef struct {
    tensord_error first;
    int64_t count;
} td_bench_error;

typedef struct {
    _Atomic int64_t calls; // that succeeded
    _Atomic int64_t tokens;
    _Atomic int64_t failures;
    td_histogram first_token;
    td_histogram token_gap;
    td_histogram call;

    pthread_mutex_t lock; // for what follows
    td_bench_error errors[TD_BENCH_CODES];
    size_t code_count;
} td_bench_stats;

td_bench_stats *td_bench_stats_new(void); // NULL if memory is short
void td_bench_stats_free(td_bench_stats *stats);

void td_histogram_add(td_histogram *times, double seconds, size_t count);
void td_bench_stats_fail(td_bench_stats *stats, const tensord_error *error);

// The figures of a run that took `seconds`, as docs/tensorctl.md lists them. NULL if memory is
// short.
json_t *td_bench_stats_figures(td_bench_stats *stats, int64_t streams, double seconds);

// Says on stderr how often each code came, with its first message.
void td_bench_stats_report_errors(td_bench_stats *stats, const char *context);

#endif
