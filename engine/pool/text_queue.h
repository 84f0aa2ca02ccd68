// The tasks that wait for a thread to tokenize them.
//
// Users take turns, and so do the clients of each user. Neither may have every thread: however many
// tasks a client has, a thread is left for its user's other clients, and one for the other users.
// The queue has no lock of its own.
#ifndef TD_POOL_TEXT_QUEUE_H
#define TD_POOL_TEXT_QUEUE_H

#include "engine/decode/task.h"

// The threads that one client may not have.
#define TD_RESERVED_TEXT_THREADS 2

typedef struct {
    td_link users; // that have tasks here or on a thread, in the order of their next turns
    int threads;   // more than TD_RESERVED_TEXT_THREADS
} td_text_queue;

// A client that has tasks here or on a thread.
typedef struct td_text_client td_text_client;

void td_text_queue_init(td_text_queue *queue, int threads);
td_status td_text_queue_add(td_text_queue *queue, td_task *task, td_error *error);

// Returns false if the task is not waiting here.
bool td_text_queue_withdraw(td_text_queue *queue, td_task *task);

// The next task that may have a thread, or NULL. That thread counts as the client's until
// td_text_queue_done, which needs the task no more.
td_task *td_text_queue_take(td_text_queue *queue, td_text_client **client);
void td_text_queue_done(td_text_client *client);

#endif
