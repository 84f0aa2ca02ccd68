// Shares out the time for masks.
#include "engine/pool/mask_queue.h"

#include "engine/clock.h"
#include "engine/decode/constraint.h"

// Masks get one part in so many of a step's time: beside a step that runs, and between two.
#define BUSY_PARTS 2
#define IDLE_PARTS 8

#define LEAST_MICROSECONDS 50

void td_mask_queue_init(td_mask_queue *queue)
{
    td_list_init(&queue->fresh);
    td_list_init(&queue->slow);
}

void td_mask_queue_add(td_mask_queue *queue, td_task *task)
{
    if (task->constraint) {
        td_list_append(&queue->fresh, &task->mask_link);
    }
}

bool td_mask_queue_is_empty(const td_mask_queue *queue)
{
    return td_list_is_empty(&queue->fresh) && td_list_is_empty(&queue->slow);
}

// It falls at once and rises slowly, so that a long prefill is not taken for the steps after it.
void td_mask_queue_note_step(td_mask_queue *queue, int64_t launched_at, int64_t now)
{
    const int64_t took = now - TD_MAX(launched_at, queue->step_ended_at);

    queue->step_microseconds = TD_MIN(took, queue->step_microseconds * 5 / 4 + LEAST_MICROSECONDS);
    queue->step_ended_at = now;
}

static void give_turn(td_mask_queue *queue, td_link *link, td_mask_round round)
{
    td_task *task = TD_CONTAINER_OF(link, td_task, mask_link);

    td_list_remove(link);
    if (task->sequence.awaits_mask && td_constraint_work(task) == TD_OK &&
        task->sequence.awaits_mask) {
        td_list_append(&queue->slow, link);
    } else {
        round.deliver(round.context, task);
    }
}

void td_mask_queue_work(td_mask_queue *queue, td_mask_round round)
{
    if (td_mask_queue_is_empty(queue)) {
        return;
    }

    const int64_t share =
        queue->step_microseconds / (round.is_device_busy ? BUSY_PARTS : IDLE_PARTS);
    const int64_t deadline = td_microseconds() + TD_MAX(share, LEAST_MICROSECONDS);

    while (!td_list_is_empty(&queue->fresh)) {
        give_turn(queue, queue->fresh.next, round);
    }
    for (bool has_time = true; has_time && !td_list_is_empty(&queue->slow);
         has_time = td_microseconds() < deadline) {
        give_turn(queue, queue->slow.next, round);
    }
}
