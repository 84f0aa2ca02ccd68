// The threads that prepare the tasks whose input is long.
#ifndef TD_POOL_TEXT_THREADS_H
#define TD_POOL_TEXT_THREADS_H

#include <pthread.h>

#include "engine/pool/text_queue.h"

#define TD_MAX_TEXT_THREADS (8 + TD_RESERVED_TEXT_THREADS)

// Takes a task over, on one of the threads.
typedef void td_text_work(void *context, td_task *task);

typedef struct {
    td_text_work *work;
    void *context;
    pthread_t threads[TD_MAX_TEXT_THREADS];
    int started;

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t arrival;
    td_text_queue queue;
    bool closed;
} td_text_threads;

void td_text_threads_init(td_text_threads *threads, td_text_work *work, void *context);
td_status td_text_threads_start(td_text_threads *threads, td_error *error);
void td_text_threads_destroy(td_text_threads *threads);

// On success the task is no longer the caller's.
td_status td_text_threads_send(td_text_threads *threads, td_task *task, td_error *error);

// Takes a task back if it still waits for a thread, and returns whether it did.
bool td_text_threads_withdraw(td_text_threads *threads, td_task *task);

#endif
