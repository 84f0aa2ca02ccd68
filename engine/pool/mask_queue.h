// The tasks of a worker whose samplers lack their next mask.
//
// Masks are made between the end of one step and the plan of another, while a GPU runs the step in
// between. They get only a share of a step's time. A task whose mask takes longer sits out steps
// until it is made, and the others go on.
#ifndef TD_POOL_MASK_QUEUE_H
#define TD_POOL_MASK_QUEUE_H

#include "engine/decode/task.h"

typedef struct {
    td_link fresh; // tasks that have had no turn
    td_link slow;
    int64_t step_microseconds; // a low estimate
    int64_t step_ended_at;
} td_mask_queue;

void td_mask_queue_init(td_mask_queue *queue);
bool td_mask_queue_is_empty(const td_mask_queue *queue);

// Does nothing for a task that has no constraint. Removing its `mask_link` takes it out again.
void td_mask_queue_add(td_mask_queue *queue, td_task *task);

void td_mask_queue_note_step(td_mask_queue *queue, int64_t launched_at, int64_t now);

typedef struct {
    bool is_device_busy;
    void *context;

    // The task has left the queue. Its mask is made, or else it has an error.
    void (*deliver)(void *context, td_task *task);
} td_mask_round;

// Gives each new task a turn, which is enough for most masks. The slow ones share the time left.
void td_mask_queue_work(td_mask_queue *queue, td_mask_round round);

#endif
