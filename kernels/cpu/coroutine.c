// A thread, rather than a second stack on the owner's, is what sanitizers and debuggers understand.
#include "kernels/cpu/coroutine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "proto/core/alloc.h"

#define NANOSECONDS 1000000000

struct td_coroutine {
    void (*work)(void *context);
    void *context;
    pthread_t thread;
    atomic_bool should_yield;
    atomic_bool cancelled;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    enum {
        PAUSED,
        RUNNING,
        ENDED,
    } state;
};

static _Thread_local td_coroutine *self;

static void set_state(td_coroutine *coroutine, int state)
{
    pthread_mutex_lock(&coroutine->lock);
    coroutine->state = state;
    pthread_mutex_unlock(&coroutine->lock);
    pthread_cond_broadcast(&coroutine->changed);
}

// With no deadline, it waits for as long as that takes. Returns whether the work has ended.
static bool wait_while(td_coroutine *coroutine, unsigned state, const struct timespec *deadline)
{
    pthread_mutex_lock(&coroutine->lock);
    for (int late = 0; coroutine->state == state && !late;) {
        late = deadline ? pthread_cond_timedwait(&coroutine->changed, &coroutine->lock, deadline)
                        : pthread_cond_wait(&coroutine->changed, &coroutine->lock);
    }
    const bool ended = coroutine->state == ENDED;

    pthread_mutex_unlock(&coroutine->lock);
    return ended;
}

static void *run(void *argument)
{
    self = argument;
    wait_while(self, PAUSED, NULL);
    self->work(self->context);
    set_state(self, ENDED);
    return NULL;
}

static void destroy(td_coroutine *coroutine)
{
    pthread_cond_destroy(&coroutine->changed);
    pthread_mutex_destroy(&coroutine->lock);
    td_free(coroutine);
}

td_status td_coroutine_new(td_coroutine **made, void (*work)(void *context), void *context,
                           td_error *error)
{
    td_coroutine *coroutine = TD_NEW(td_coroutine, 1);
    pthread_condattr_t attributes;

    if (!coroutine) {
        return td_fail_memory(error);
    }
    coroutine->work = work;
    coroutine->context = context;
    pthread_mutex_init(&coroutine->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&coroutine->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    if (pthread_create(&coroutine->thread, NULL, run, coroutine) != 0) {
        destroy(coroutine);
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for a long call");
    }
    *made = coroutine;
    return TD_OK;
}

void td_coroutine_resume(td_coroutine *coroutine)
{
    coroutine->should_yield = false;
    set_state(coroutine, RUNNING);
}

bool td_coroutine_wait(td_coroutine *coroutine, int microseconds)
{
    struct timespec deadline;

    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += microseconds * 1000L;
    deadline.tv_sec += deadline.tv_nsec / NANOSECONDS;
    deadline.tv_nsec %= NANOSECONDS;
    return wait_while(coroutine, RUNNING, &deadline);
}

bool td_coroutine_pause(td_coroutine *coroutine)
{
    coroutine->should_yield = true;
    return wait_while(coroutine, RUNNING, NULL);
}

void td_coroutine_free(td_coroutine *coroutine)
{
    if (!td_coroutine_pause(coroutine)) {
        coroutine->cancelled = true;
        td_coroutine_resume(coroutine);
    }
    pthread_join(coroutine->thread, NULL);
    destroy(coroutine);
}

td_coroutine *td_coroutine_self(void)
{
    return self;
}

bool td_coroutine_is_cancelled(const td_coroutine *coroutine)
{
    return coroutine->cancelled;
}

bool td_coroutine_should_yield(const td_coroutine *coroutine)
{
    return coroutine->should_yield;
}

void td_coroutine_yield(td_coroutine *coroutine)
{
    set_state(coroutine, PAUSED);
    wait_while(coroutine, PAUSED, NULL);
}
