// Host memory for large results. The owner hands a block back to the lane's thread, which uses it
// again or unmaps it, so that neither page faults nor unmapping hold up a stream of results.
#ifndef TD_TENSOR_MEMORY_RESULTS_H
#define TD_TENSOR_MEMORY_RESULTS_H

#include "engine/tensor/mpsc_queue.h"
#include "engine/tensor/wakeup.h"
#include "engine/tensor_job.h"

typedef struct {
    td_mpsc_queue returned;
    td_wakeup *wakeup; // of the lane's thread
    td_link spares;
} td_results;

void td_results_init(td_results *results, td_wakeup *wakeup);

// Unmaps the spare blocks that have not been used since the last time, or else all of them.
void td_results_tidy(td_results *results, bool all);

// NULL if memory is short. The block holds old bytes.
td_result_block *td_result_block_new(td_results *results, size_t size, void **data);

#endif
