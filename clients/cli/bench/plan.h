// What bench is to do: its command line, fitted to the daemon's model.
#ifndef TD_CLI_BENCH_PLAN_H
#define TD_CLI_BENCH_PLAN_H

#include "clients/cli/bench/streams.h"

#define TD_BENCH_MAX_RUNS 64

typedef struct {
    td_workload workload;
    int64_t streams[TD_BENCH_MAX_RUNS];
    size_t run_count;
    int64_t warmup; // calls for each stream
    int64_t calls;  // in a run, at most
    double seconds; // of a run, at most
    bool json;

    bool has_prompt_tokens;
    bool has_reply_tokens;
} td_bench_plan;

// As td_flags_parse.
bool td_bench_plan_parse(td_bench_plan *plan, int *status, int argc, char **argv);

// Asks the daemon for the model, and returns the status to exit with. If that is TD_EXIT_OK,
// `report` is a new document that describes the test and has no runs yet. The plan borrows from it.
int td_bench_plan_fit(json_t **report, td_bench_plan *plan);

#endif
