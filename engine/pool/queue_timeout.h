// The rule of kv_wait_ms: which tasks have waited too long to start on a device.
//
// A task's wait counts only while its device runs no prompt, and none of its own client's tasks.
// Times are of td_running_microseconds.
#ifndef TD_POOL_QUEUE_TIMEOUT_H
#define TD_POOL_QUEUE_TIMEOUT_H

#include "engine/clock.h"
#include "engine/decode/task.h"

typedef struct {
    uint64_t wait_ms;     // 0 is for ever
    int64_t review_at;    // no task has waited too long before this. It starts as TD_FOREVER
    int prefills;         // steps in flight that run any of a prompt
    int64_t prefilled_at; // when the last of them ended
} td_queue_timeout;

// Starts the wait of a task that is new, or has been paused or resumed.
void td_queue_timeout_start(td_queue_timeout *timeout, td_task *task, int64_t now);

// Takes the sequences that have waited too long from the admission, and adds them to `overdue`.
void td_queue_timeout_review(td_queue_timeout *timeout, td_admission *admission, td_link *overdue,
                             int64_t now);

#endif
