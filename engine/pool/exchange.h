// Carries tasks between threads: to an inbox for work, and back to the owner as news.
//
// One lock guards it all. Each side holds it only to move links, a worker once for a whole step.
#ifndef TD_POOL_EXCHANGE_H
#define TD_POOL_EXCHANGE_H

#include "engine/clock.h"
#include "engine/decode/task.h"

typedef struct {
    pthread_mutex_t lock;
    td_link news;
    void (*wake)(void *context);
    void *wake_context;
} td_exchange;

typedef struct td_inbox {
    td_link tasks;
    pthread_cond_t arrival;
    bool closed;
    bool takes_reminders;
} td_inbox;

void td_exchange_init(td_exchange *exchange, void (*wake)(void *), void *wake_context);
void td_exchange_destroy(td_exchange *exchange);

void td_inbox_init(td_inbox *inbox, bool takes_reminders);
void td_inbox_destroy(td_inbox *inbox);
void td_inbox_close(td_exchange *exchange, td_inbox *inbox);

// Hands a task over. The caller must not touch it afterwards.
void td_exchange_send(td_exchange *exchange, td_inbox *inbox, td_task *task);

// Puts a task whose flags have changed into its holder's inbox again, if that takes reminders.
void td_exchange_remind(td_exchange *exchange, td_task *task);

// The next task. It waits for one until td_microseconds reaches the deadline, or not at all if that
// is 0. With TD_FOREVER, NULL means that the inbox is closed.
td_task *td_exchange_receive(td_exchange *exchange, td_inbox *inbox, int64_t deadline);

// A task's progress, or its end; a part has only an end. Once a task is finished its holder must
// not touch it.
typedef struct {
    td_task *task;
    bool finished;
} td_report;

// Publishes the tasks' results, and wakes the owner.
void td_exchange_report(td_exchange *exchange, const td_report *reports, size_t count);
void td_exchange_finish(td_exchange *exchange, td_task *task);

// For the owner: brings the next job that has news up to date, and returns it.
td_job *td_exchange_next(td_exchange *exchange);

#endif
