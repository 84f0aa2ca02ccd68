// The host memory that describes all clients' tensors and graphs. Any thread may use it.
#ifndef TD_TENSOR_MEMORY_BUDGET_H
#define TD_TENSOR_MEMORY_BUDGET_H

#include <stdatomic.h>

#include "proto/core/base.h"

// About what the heap and a hash table add to each small block.
#define TD_BLOCK_OVERHEAD 48

typedef struct {
    uint64_t limit;
    _Atomic uint64_t used;
} td_budget;

// Returns false, and takes nothing, if that would pass the limit.
static inline bool td_budget_take(td_budget *budget, uint64_t bytes)
{
    for (uint64_t used = budget->used; used + bytes <= budget->limit;) {
        if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes)) {
            return true;
        }
    }
    return false;
}

#endif
