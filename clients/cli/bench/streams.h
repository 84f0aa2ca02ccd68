// The load that bench makes. A stream is a thread with a connection of its own, which starts a call
// whenever its last one has ended.
#ifndef TD_CLI_BENCH_STREAMS_H
#define TD_CLI_BENCH_STREAMS_H

#include "clients/c/tensord.h"
#include "clients/cli/bench/stats.h"
#include "proto/core/status.h"

typedef struct {
    tensord_connect_options connection;
    tensord_generate_options options; // a score takes only its model, timeout and salt
    bool is_score;
    int64_t prompt_tokens;
    int64_t vocabulary;
} td_workload;

typedef struct td_bench_streams td_bench_streams;

// Borrows the workload. Streams connect at their first call, and stay connected between runs.
td_status td_bench_streams_new(td_bench_streams **load, const td_workload *workload, size_t streams,
                               td_error *error);

// Not during a run. There is no way to end one early but to exit, which cancels its calls: a stream
// may be connecting, and nothing interrupts that.
void td_bench_streams_free(td_bench_streams *load);

// Starts a run. Each stream makes one call, and more until `calls` have begun or `seconds` have
// passed. The run ends when the last of them has.
td_status td_bench_streams_start(td_bench_streams *load, td_bench_stats *stats, int64_t calls,
                                 double seconds, td_error *error);

// Waits a moment. Returns whether the run has ended, with how long it took or has taken so far.
bool td_bench_streams_poll(double *seconds, td_bench_streams *load);

#endif
