// Sorts waits into buckets.
#include "engine/pool/latency.h"

#define DECADE(low) (low), (low) / 2 * 3, 2 * (low), 3 * (low), 5 * (low), 7 * (low)

const int32_t td_latency_bounds[TD_LATENCY_BOUNDS] = {
    DECADE(100), DECADE(1000), DECADE(10000), DECADE(100000), DECADE(1000000), DECADE(10000000),
};

// There is one writer, so this needs no locked instruction. It runs for every token.
static void add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

size_t td_latency_bucket(int64_t microseconds)
{
    size_t bucket = 0;

    while (bucket < TD_LATENCY_BOUNDS && microseconds > td_latency_bounds[bucket]) {
        bucket++;
    }
    return bucket;
}

void td_latency_add(td_latency_gauge *gauge, int64_t microseconds)
{
    add(&gauge->counts[td_latency_bucket(microseconds)], 1);
    add(&gauge->sum, (uint64_t)microseconds);
}

td_latencies td_latency_read(const td_latency_gauge *gauge)
{
    td_latencies latencies = {.sum = gauge->sum};

    for (size_t i = 0; i < TD_COUNT(latencies.counts); i++) {
        latencies.counts[i] = gauge->counts[i];
    }
    return latencies;
}
