// Decides which sequences of a device hold a slot and KV pages.
//
// A sequence is admitted with the pages for its known tokens, and takes more as it grows. When none
// is left, the newest sequence is preempted: it keeps its slot, gives its pages back, and is run
// again up to where it was before any newer one starts. So the oldest always advances.
#ifndef TD_DECODE_ADMISSION_H
#define TD_DECODE_ADMISSION_H

#include "engine/decode/page_table.h"

// The input of a model that pools.
typedef struct {
    const int32_t *ids;
    int count;
    int second_type_start; // tokens from here on have type 1
    int first_pooled;
} td_packed_text;

// What packing.h keeps for an encoder.
typedef struct {
    td_packed_entry *entries; // of the step that was planned last; NULL in any other model
    int rows;
    int32_t padding_token; // as in td_embedder
    bool bulk_first;       // in the next step
} td_packing;

// One model's slots and pages, and the sequences that wait for them.
typedef struct {
    td_capacity capacity;
    int pages_per_slot;
    td_kv_view view;
    int32_t *page_tables; // [slots, pages_per_slot]
    int32_t *free_slots;
    int free_slot_count;

    td_link waiting; // the sequences that have no slot yet, in order of turn
    uint64_t turn;
    td_link in_active; // while it has sequences
    td_link in_line;   // while it waits for pages to admit one

    // The scheduler's own.
    uint64_t round;     // the last in which it was offered a step
    bool replies_first; // in its next prefill
    td_packing packing;
} td_model_queue;

// The sequences that one call has on one device. The gauges count them as one.
typedef struct {
    _Atomic int open; // the caller's count of those that have not ended
    int running;
} td_sequence_group;

// Positions [0, end) of one token sequence, to be run. The caller owns it.
typedef struct {
    uint64_t client;
    td_prefix_scope scope;
    td_sequence_group *group; // NULL if it is its call's only one

    // Each token after the known ones is the output before it, which the caller adds here after the
    // commit. A preemption raises `known` and `first_output` past what has been run.
    const int32_t *tokens;
    const td_packed_text *texts; // in their place, for an encoder: each position is a whole text
    int known;
    int first_output; // each position from here on yields an output
    int end;          // at least 1, and within both the context and the model's pages
    int cacheable;    // leading positions that go into the prefix cache
    bool streams;     // someone waits for each output
    bool scores;      // it is bulk work, with no reply

    // While either is set, no more of it is planned. The caller may change them at any time.
    bool paused;
    bool awaits_mask;

    // Guesses that follow the last output in `tokens`. While there are any, the sequence has one
    // run in flight at most, and that run checks them. The caller sets this after each commit.
    int drafts;

    // The rest is not the caller's to change.
    td_model_queue *queue;
    td_link link;
    uint64_t turn;
    int slot;            // -1 until it is admitted
    td_page_table table; // empty until then, and while it is preempted
    uint64_t refused_at; // `releases` when it last found too few pages
    int cached;          // leading positions that the prefix cache had, and so are not run
    int planned;
    int confirmed; // leading positions that have been run, with their outputs wanted
    int in_flight;
    bool stopped;
    bool was_preempted;
} td_sequence;

typedef struct {
    bool shares_prefixes; // the caller may turn it off before the first sequence comes

    td_kv_pool pool;
    td_link active;    // the model queues that have sequences
    td_link line;      // those that wait for pages. Only the first may admit
    td_link admitted;  // the sequences that have slots, oldest first
    uint64_t releases; // counts the times that pages came back

    // As of the last td_admission_provide_pages.
    bool is_dry;                   // a sequence that has a slot lacks pages
    const td_sequence *giving_way; // must end its runs in flight, to be preempted

    int running; // calls that hold pages, or are an encoder's and have begun
    int scoring; // sequences that score, admitted or not
    uint64_t preemptions;
} td_admission;

void td_admission_init(td_admission *admission);

// The model's pages are the first capacity.pages of the pool. Close the queue, once it has no
// sequences, even if this fails.
td_status td_model_queue_open(td_model_queue *queue, td_admission *admission, td_capacity capacity,
                              int context, uint64_t page_bytes, td_error *error);
void td_model_queue_close(td_model_queue *queue);

void td_admission_add(td_admission *admission, td_model_queue *queue, td_sequence *sequence);

// Plans no more of a sequence, and wants no more of its outputs. It is done once its runs in flight
// are committed.
void td_sequence_stop(td_sequence *sequence);
bool td_sequence_is_done(const td_sequence *sequence);

// After the commit of a run that ends at `end`: plans its positions from `position` on again. Any
// runs still in flight followed those, so their outputs must come to nothing too.
void td_sequence_rewind(td_sequence *sequence, int end, int position);

// Takes back a sequence that is done or still waits, and frees its slot and pages. For one that
// waits, it does not touch the pool.
void td_admission_remove(td_admission *admission, td_sequence *sequence);

static inline td_sequence *td_sequence_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_sequence, link);
}

static inline td_model_queue *td_active_queue_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_model_queue, in_active);
}

// ---- For the scheduler, as it plans a step ----

// First of all: gives each admitted sequence the page for its next position, oldest first.
void td_admission_provide_pages(td_admission *admission);

// Whether an admitted sequence has positions to run, and may run the next.
bool td_admission_can_run(const td_admission *admission, const td_sequence *sequence);

// The first sequence from `link` on, among the queue's waiting ones, that wants to run, or NULL.
td_sequence *td_next_waiting(const td_model_queue *queue, const td_link *link);

// Gives a waiting sequence a slot and pages, or returns false.
bool td_admit(td_admission *admission, td_sequence *sequence);

// A queue whose step has no room for another sequence holds up no other queue.
void td_leave_line(td_model_queue *queue);

// Enters the pages that a sequence has filled in the prefix cache.
void td_share_pages(const td_admission *admission, td_sequence *sequence);

// Whether a sequence waits for what paused ones hold.
bool td_admission_is_starved(const td_admission *admission);

#endif
