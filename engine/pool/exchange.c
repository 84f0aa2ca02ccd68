// The queues between the engine's threads.
#include "engine/pool/exchange.h"

void td_exchange_init(td_exchange *exchange, void (*wake)(void *), void *wake_context)
{
    pthread_mutex_init(&exchange->lock, NULL);
    td_list_init(&exchange->news);
    exchange->wake = wake;
    exchange->wake_context = wake_context;
}

void td_exchange_destroy(td_exchange *exchange)
{
    pthread_mutex_destroy(&exchange->lock);
}

void td_inbox_init(td_inbox *inbox, bool takes_reminders)
{
    td_list_init(&inbox->tasks);
    td_condition_init(&inbox->arrival);
    inbox->closed = false;
    inbox->takes_reminders = takes_reminders;
}

void td_inbox_destroy(td_inbox *inbox)
{
    pthread_cond_destroy(&inbox->arrival);
}

void td_inbox_close(td_exchange *exchange, td_inbox *inbox)
{
    pthread_mutex_lock(&exchange->lock);
    inbox->closed = true;
    pthread_mutex_unlock(&exchange->lock);
    pthread_cond_broadcast(&inbox->arrival);
}

static void append_once(td_link *list, td_link *link)
{
    if (td_list_is_empty(link)) {
        td_list_append(list, link);
    }
}

void td_exchange_send(td_exchange *exchange, td_inbox *inbox, td_task *task)
{
    pthread_mutex_lock(&exchange->lock);
    task->inbox = inbox;
    td_list_append(&inbox->tasks, &task->inbox_link);
    pthread_mutex_unlock(&exchange->lock);
    pthread_cond_signal(&inbox->arrival);
}

void td_exchange_remind(td_exchange *exchange, td_task *task)
{
    pthread_mutex_lock(&exchange->lock);
    if (task->inbox && task->inbox->takes_reminders) {
        append_once(&task->inbox->tasks, &task->inbox_link);
        pthread_cond_signal(&task->inbox->arrival);
    }
    pthread_mutex_unlock(&exchange->lock);
}

td_task *td_exchange_receive(td_exchange *exchange, td_inbox *inbox, int64_t deadline)
{
    td_task *task = NULL;

    pthread_mutex_lock(&exchange->lock);
    for (int late = deadline == 0; !late && td_list_is_empty(&inbox->tasks) && !inbox->closed;) {
        late = td_condition_wait(&inbox->arrival, &exchange->lock, deadline);
    }
    if (!td_list_is_empty(&inbox->tasks)) {
        task = TD_CONTAINER_OF(inbox->tasks.next, td_task, inbox_link);
        td_list_remove(&task->inbox_link);
    }
    pthread_mutex_unlock(&exchange->lock);
    return task;
}

void td_exchange_report(td_exchange *exchange, const td_report *reports, size_t count)
{
    pthread_mutex_lock(&exchange->lock);
    for (size_t i = 0; i < count; i++) {
        td_task *task = reports[i].task;

        if (reports[i].finished) {
            task->inbox = NULL;
            td_list_remove(&task->inbox_link);
        }
        task = task->whole ? td_task_end_part(task) : task;
        if (task) {
            task->published = task->result;
            task->finished = reports[i].finished;
            append_once(&exchange->news, &task->news_link);
        }
    }
    pthread_mutex_unlock(&exchange->lock);
    exchange->wake(exchange->wake_context);
}

void td_exchange_finish(td_exchange *exchange, td_task *task)
{
    td_exchange_report(exchange, &(td_report){task, true}, 1);
}

td_job *td_exchange_next(td_exchange *exchange)
{
    td_job *job = NULL;

    pthread_mutex_lock(&exchange->lock);
    if (!td_list_is_empty(&exchange->news)) {
        td_task *task = TD_CONTAINER_OF(exchange->news.next, td_task, news_link);

        td_list_remove(&task->news_link);
        job = task->job;
        job->result = task->published;
        job->finished = task->finished;
    }
    pthread_mutex_unlock(&exchange->lock);
    return job;
}
