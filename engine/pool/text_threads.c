// Runs the tasks of a td_text_queue.
#include "engine/pool/text_threads.h"

#include "engine/backend/cpu/host.h"

// One client may keep half of the cores busy.
void td_text_threads_init(td_text_threads *threads, td_text_work *work, void *context)
{
    const int count = TD_MAX(td_usable_cores() / 2, 1) + TD_RESERVED_TEXT_THREADS;

    *threads = (td_text_threads){.work = work, .context = context};
    pthread_mutex_init(&threads->lock, NULL);
    pthread_cond_init(&threads->arrival, NULL);
    td_text_queue_init(&threads->queue, TD_MIN(count, TD_MAX_TEXT_THREADS));
}

// A thread that takes a task wakes another: the end of its last one may have let two go ahead.
static void *run(void *argument)
{
    td_text_threads *threads = argument;

    pthread_setname_np(pthread_self(), "text");
    pthread_mutex_lock(&threads->lock);
    while (!threads->closed) {
        td_text_client *client;
        td_task *task = td_text_queue_take(&threads->queue, &client);

        if (!task) {
            pthread_cond_wait(&threads->arrival, &threads->lock);
            continue;
        }
        pthread_mutex_unlock(&threads->lock);
        pthread_cond_signal(&threads->arrival);
        threads->work(threads->context, task);
        pthread_mutex_lock(&threads->lock);
        td_text_queue_done(client);
    }
    pthread_mutex_unlock(&threads->lock);
    return NULL;
}

td_status td_text_threads_start(td_text_threads *threads, td_error *error)
{
    for (; threads->started < threads->queue.threads; threads->started++) {
        if (pthread_create(&threads->threads[threads->started], NULL, run, threads) != 0) {
            return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for tokenizing");
        }
    }
    return TD_OK;
}

void td_text_threads_destroy(td_text_threads *threads)
{
    pthread_mutex_lock(&threads->lock);
    threads->closed = true;
    pthread_mutex_unlock(&threads->lock);
    pthread_cond_broadcast(&threads->arrival);
    for (int i = 0; i < threads->started; i++) {
        pthread_join(threads->threads[i], NULL);
    }
    pthread_cond_destroy(&threads->arrival);
    pthread_mutex_destroy(&threads->lock);
}

td_status td_text_threads_send(td_text_threads *threads, td_task *task, td_error *error)
{
    pthread_mutex_lock(&threads->lock);
    const td_status status = td_text_queue_add(&threads->queue, task, error);
    pthread_mutex_unlock(&threads->lock);
    pthread_cond_signal(&threads->arrival);
    return status;
}

bool td_text_threads_withdraw(td_text_threads *threads, td_task *task)
{
    pthread_mutex_lock(&threads->lock);
    const bool waited = td_text_queue_withdraw(&threads->queue, task);
    pthread_mutex_unlock(&threads->lock);
    return waited;
}
