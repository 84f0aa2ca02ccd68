// Sorting and selection of the keys of kernels/ops/order.h. Work that is cancelled leaves any
// values.
#ifndef TD_CPU_OPS_KEYS_H
#define TD_CPU_OPS_KEYS_H

#include "kernels/cpu/lane.h"

typedef struct {
    uint64_t *keys;
    int64_t *places; // that go with them
} td_entries;

// Sorts stably by the low `bits` of the keys. It uses up both arrays of entries, and returns the
// places in order, which are in one of them.
const int64_t *td_sort_entries(const td_cpu_lane *lane, td_entries entries, td_entries spare,
                               int64_t count, int bits);

typedef struct {
    uint64_t key;
    int64_t below; // how many keys are less
    int64_t equal;
} td_ranked_key;

// The key that sorting would put at `rank`, in linear time. It leaves `keys` as they are.
td_ranked_key td_select_key(const uint64_t *keys, td_entries spare, int64_t count, int64_t rank);

// Keeps, in their order, the entries that a stable sort would put first. Returns the greatest key.
uint64_t td_keep_least(td_entries entries, td_entries spare, int64_t count, int64_t kept);

#endif
