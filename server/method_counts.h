// What the calls on models have done, by method, over RPC and HTTP together. On the loop's thread.
#ifndef TD_SERVER_METHOD_COUNTS_H
#define TD_SERVER_METHOD_COUNTS_H

#include "engine/engine.h"

#define TD_COUNTED_METHODS 5

// Of the calls that succeeded.
typedef struct {
    uint64_t inputs; // one for each call, but for the texts of embed and the documents of rerank
    uint64_t input_tokens;
    uint64_t output_tokens;
    td_latencies duration;
} td_method_count;

typedef struct {
    td_method_count methods[TD_COUNTED_METHODS];
    uint64_t reasoning_tokens;
    uint64_t tool_calls;
    uint64_t constrained_calls;
} td_method_counts;

const char *td_counted_method_name(size_t index);

// It leaves out a job of any other method.
void td_count_job(td_method_counts *counts, const td_job *job, int64_t microseconds);

#endif
