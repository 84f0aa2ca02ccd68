// Looks through the waiting tasks only when the first of them may be due.
#include "engine/pool/queue_timeout.h"

static td_task *task_at(const td_link *link)
{
    return td_task_of(td_sequence_at(link));
}

// When a task that has not started will have waited too long, unless the queue moves first.
// A paused one waits for its own client, and not for memory.
static int64_t due_at(const td_queue_timeout *timeout, const td_task *task)
{
    if (timeout->wait_ms == 0 || td_whole_task(task)->started || task->sequence.paused) {
        return TD_FOREVER;
    }
    return TD_MAX(task->waits_since, timeout->prefilled_at) + (int64_t)timeout->wait_ms * 1000;
}

static bool waits_for_its_client(const td_admission *admission, const td_task *task)
{
    TD_LIST_EACH (link, &admission->admitted) {
        if (td_sequence_at(link)->client == task->sequence.client) {
            return true;
        }
    }
    return false;
}

void td_queue_timeout_start(td_queue_timeout *timeout, td_task *task, int64_t now)
{
    task->waits_since = now;
    timeout->review_at = TD_MIN(timeout->review_at, due_at(timeout, task));
}

void td_queue_timeout_review(td_queue_timeout *timeout, td_admission *admission, td_link *overdue,
                             int64_t now)
{
    if (now < timeout->review_at && !td_list_is_empty(&admission->active)) {
        return;
    }
    timeout->prefilled_at = timeout->prefills > 0 ? now : timeout->prefilled_at;
    timeout->review_at = TD_FOREVER;
    TD_LIST_EACH (active, &admission->active) {
        TD_LIST_EACH (link, &td_active_queue_at(active)->waiting) {
            td_task *task = task_at(link);

            if (due_at(timeout, task) <= now && waits_for_its_client(admission, task)) {
                task->waits_since = now;
            }
            if (due_at(timeout, task) > now) {
                timeout->review_at = TD_MIN(timeout->review_at, due_at(timeout, task));
            } else {
                td_admission_remove(admission, &task->sequence);
                td_list_append(overdue, link);
            }
        }
    }
}
