// Continuous batching over paged KV memory.
//
// The scheduler is pure: it has no thread, clock or device. `plan` makes a
// batch and `commit` takes it back once it has run. Several batches may be out at once, and are
// committed in the order planned.
#ifndef TD_DECODE_SCHEDULER_H
#define TD_DECODE_SCHEDULER_H

#include "engine/decode/pages.h"

// Positions [0, end) of one token sequence, to be run. The caller owns it.
typedef struct {
    uint64_t client;
    td_prefix_scope scope;
    const int32_t *tokens; // the known ones
    int known;             // tokens given at the start. Each later one is the output before it
    int first_output;      // each position from here on yields an output
    int end;               // at least 1, and within both the context and the KV memory
    bool shares_all; // all known tokens go into the prefix cache, not only those before outputs
    bool paused;     // the caller may change this at any time

    // The scheduler's own.
    td_link link;
    uint64_t turn;
    int slot;   // -1 while it waits
    int cached; // leading positions that the prefix cache had, and so are not run
    int planned;
    int in_flight;
} td_sequence;

// Consecutive positions of one sequence in a batch. The last `outputs` of them yield outputs.
typedef struct {
    td_sequence *sequence;
    int position; // if it is sequence->cached, the sequence is new to its slot
    int count;
    int outputs;
} td_run;

// The caller provides capacity.slots runs and capacity.rows entries.
typedef struct {
    td_run *runs;
    int run_count;
    td_step step;
} td_batch;

typedef struct {
    td_capacity capacity;
    int pages_per_slot;
    bool shares_prefixes; // the caller may turn it off before the first plan
    td_link waiting;      // in order of turn
    td_link running;      // in order of admission
    uint64_t turn;
    bool starved; // in the last plan, a sequence waited while paused ones held memory

    int32_t *page_tables; // [slots, pages_per_slot]
    td_page_pool pages;
    int32_t *free_slots;
    int free_slot_count;
} td_scheduler;

// Destroy it even if this fails.
td_status td_scheduler_init(td_scheduler *scheduler, td_capacity capacity, int context,
                            td_error *error);
void td_scheduler_destroy(td_scheduler *scheduler);

void td_scheduler_add(td_scheduler *scheduler, td_sequence *sequence);

// Returns false if there is nothing to run.
bool td_scheduler_plan(td_scheduler *scheduler, td_batch *batch);
void td_scheduler_commit(const td_batch *batch);

// Plans no more of a sequence. It is done once its runs in flight are committed.
void td_sequence_stop(td_sequence *sequence);
bool td_sequence_is_done(const td_sequence *sequence);

// Takes back a sequence that is done, and frees its slot and pages.
void td_scheduler_remove(td_scheduler *scheduler, td_sequence *sequence);

// The td_pages_for(end) pages of a sequence that has a slot.
const int32_t *td_scheduler_pages(const td_scheduler *scheduler, const td_sequence *sequence);

#endif
