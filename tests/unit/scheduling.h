// What the tests of the scheduler share.
#ifndef TD_TESTS_SCHEDULING_H
#define TD_TESTS_SCHEDULING_H

#include "engine/decode/scheduler.h"
#include "tests/unit/suite.h"

enum {
    MOST_SLOTS = 64,
    MOST_ROWS = 256
};

typedef struct {
    td_run runs[MOST_SLOTS];
    td_step_entry entries[MOST_ROWS];
    td_batch batch;
} batch_storage;

static inline td_batch *batch_in(batch_storage *storage)
{
    storage->batch = (td_batch){.runs = storage->runs, .step.entries = storage->entries};
    return &storage->batch;
}

static inline void open_queue(td_model_queue *queue, td_scheduler *scheduler, td_capacity capacity,
                              int context, uint64_t page_bytes)
{
    td_error error;

    ck_assert(
        !td_model_queue_open(queue, &scheduler->admission, capacity, context, page_bytes, &error));
}

// As generate makes it. `tokens` has room for the reply.
static inline td_sequence reply_to(const int32_t *tokens, int prompt, int reply)
{
    const int end = prompt + reply - 1;

    return (td_sequence){.tokens = tokens,
                         .known = prompt,
                         .first_output = prompt - 1,
                         .end = end,
                         .cacheable = end};
}

// As score makes it. The tokens after the first `context` are scored.
static inline td_sequence score_of(const int32_t *tokens, int context, int count)
{
    return (td_sequence){.tokens = tokens,
                         .known = count,
                         .first_output = context - 1,
                         .end = count - 1,
                         .cacheable = context,
                         .scores = true};
}

#endif
