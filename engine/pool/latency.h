// A histogram of waits, which one thread fills and any thread reads.
#ifndef TD_POOL_LATENCY_H
#define TD_POOL_LATENCY_H

#include <stdatomic.h>

#include "engine/info.h"

typedef struct {
    _Atomic uint64_t counts[TD_LATENCY_BOUNDS + 1];
    _Atomic uint64_t sum;
} td_latency_gauge;

void td_latency_add(td_latency_gauge *gauge, int64_t microseconds);
td_latencies td_latency_read(const td_latency_gauge *gauge);

#endif
