// Continuous batching over paged KV memory, for all the models of one device.
//
// The scheduler is pure: it has no thread, clock or device. `plan` makes a batch for one model, and
// `commit` takes it back once it has run. Several batches may be out at once. They run, and are
// committed, in the order planned.
#ifndef TD_DECODE_SCHEDULER_H
#define TD_DECODE_SCHEDULER_H

#include "engine/decode/pacer.h"
#include "engine/decode/page_table.h"

// One model's part of a scheduler.
typedef struct {
    td_capacity capacity;
    int pages_per_slot;
    td_kv_view view;
    int32_t *page_tables; // [slots, pages_per_slot]
    int32_t *free_slots;
    int free_slot_count;

    td_link waiting; // the sequences that have no slot yet, in order of turn
    uint64_t turn;
    uint64_t round;    // the last in which it was offered a step
    td_link in_active; // while it has sequences
    td_link in_line;   // while it waits for pages to admit one
} td_model_queue;

// Positions [0, end) of one token sequence, to be run. The caller owns it.
typedef struct {
    uint64_t client;
    td_prefix_scope scope;

    // Each token after the known ones is the output before it, which the caller adds here after the
    // commit. A preemption raises `known` and `first_output` past what has been run.
    const int32_t *tokens;
    int known;
    int first_output; // each position from here on yields an output
    int end;          // at least 1, and within both the context and the model's pages
    int cacheable;    // leading positions that go into the prefix cache
    bool streams;     // someone waits for each output
    bool paused;      // the caller may change this at any time

    // The scheduler's own.
    td_model_queue *queue;
    td_link link;
    uint64_t turn;
    int slot;            // -1 until it is admitted
    td_page_table table; // empty until then, and while it is preempted
    uint64_t refused_at; // the scheduler's `releases` when it last found too few pages
    int cached;          // leading positions that the prefix cache had, and so are not run
    int planned;
    int confirmed; // leading positions that have been run, with their outputs wanted
    int in_flight;
    bool stopped;
    bool was_preempted;
} td_sequence;

// Consecutive positions of one sequence in a batch. The last `outputs` of them yield outputs.
typedef struct {
    td_sequence *sequence;
    int position; // if it is sequence->cached, the sequence is new to its pages
    int count;
    int outputs;
} td_run;

// The caller provides as many runs and entries as any model has slots and rows.
typedef struct {
    td_model_queue *queue;
    td_run *runs;
    int run_count;
    td_step step;
} td_batch;

typedef struct {
    // The caller may change these before the first plan.
    bool shares_prefixes;
    bool paces; // sizes steps by their time while anyone streams. Only one may then be in flight

    td_kv_pool pool;
    td_link active;    // the model queues that have sequences
    td_link line;      // those that wait for pages. Only the first may admit
    td_link admitted;  // the sequences that have slots, oldest first
    uint64_t releases; // counts the times that pages came back

    uint64_t round;
    td_round so_far;
    td_pacer pacer;
    int allowance;

    // Of the last plan.
    bool is_dry;                   // a sequence that has a slot lacks pages
    const td_sequence *giving_way; // must end its runs in flight, to be preempted
    bool starved;                  // a sequence waits for what paused ones hold

    int running; // sequences that hold pages
    uint64_t preemptions;
} td_scheduler;

void td_scheduler_init(td_scheduler *scheduler);

// The model's pages are the first capacity.pages of the pool. Close the queue, once it has no
// sequences, even if this fails.
td_status td_model_queue_open(td_model_queue *queue, td_scheduler *scheduler, td_capacity capacity,
                              int context, uint64_t page_bytes, td_error *error);
void td_model_queue_close(td_model_queue *queue);

void td_scheduler_add(td_scheduler *scheduler, td_model_queue *queue, td_sequence *sequence);

// Returns false if there is nothing to run.
bool td_scheduler_plan(td_scheduler *scheduler, td_batch *batch);

// `microseconds` is how long the step took.
void td_scheduler_commit(td_scheduler *scheduler, const td_batch *batch, int64_t microseconds);

// Plans no more of a sequence, and wants no more of its outputs. It is done once its runs in flight
// are committed.
void td_sequence_stop(td_sequence *sequence);
bool td_sequence_is_done(const td_sequence *sequence);

// Takes back a sequence that is done or still waits, and frees its slot and pages.
void td_scheduler_remove(td_scheduler *scheduler, td_sequence *sequence);

static inline td_sequence *td_sequence_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_sequence, link);
}

#endif
