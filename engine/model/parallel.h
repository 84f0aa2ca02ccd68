// Shares the reading of a checkpoint among threads.
#ifndef TD_MODEL_PARALLEL_H
#define TD_MODEL_PARALLEL_H

#include <stdatomic.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// More threads than this read no faster.
#define TD_MAX_READERS 8

// The bytes of scratch memory that each thread has.
#define TD_READER_BYTES ((size_t)1 << 20)

typedef struct {
    int threads;                  // that may be used
    const atomic_bool *cancelled; // may be NULL
} td_readers;

// `reader` is below TD_MAX_READERS, and no two threads have the same one at once.
typedef td_status td_reader_work(void *context, size_t item, int reader, void *scratch,
                                 td_error *error);

// Does each item once. It stops at the first failure, or when it is cancelled.
td_status td_parallel_read(td_readers readers, size_t items, td_reader_work *work, void *context,
                           td_error *error);

static inline td_status td_check_cancelled(const atomic_bool *cancelled, td_error *error)
{
    return cancelled && *cancelled ? td_fail(error, TD_CANCELLED, "the load was cancelled") : TD_OK;
}

#endif
