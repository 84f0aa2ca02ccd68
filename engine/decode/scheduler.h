// Continuous batching over paged KV memory, for all the models of one device.
//
// The scheduler is pure: it has no thread, clock or device. `plan` makes a batch for one model, and
// `commit` takes it back once it has run. Several batches may be out at once. They run, and are
// committed, in the order planned.
#ifndef TD_DECODE_SCHEDULER_H
#define TD_DECODE_SCHEDULER_H

#include "engine/decode/pacer.h"
#include "engine/decode/runs.h"

typedef struct {
    td_admission admission; // the caller adds and removes its sequences there
    bool starved;           // after the last plan, a sequence waited for what paused ones hold

    // The caller may set it before the first plan, if it has only one step in flight. Steps are
    // then sized by their time while anyone waits for a reply's tokens.
    bool paces;

    uint64_t round;
    td_round so_far;
    td_pacer pacer;
    int allowance;
} td_scheduler;

void td_scheduler_init(td_scheduler *scheduler);

// Returns false if there is nothing to run.
bool td_scheduler_plan(td_scheduler *scheduler, td_batch *batch);

// `microseconds` is how long the step took.
void td_scheduler_commit(td_scheduler *scheduler, const td_batch *batch, int64_t microseconds);

#endif
