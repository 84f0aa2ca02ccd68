// Lets one thread sleep until any other has something for it.
#ifndef TD_TENSOR_WAKEUP_H
#define TD_TENSOR_WAKEUP_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "engine/clock.h"

// A signal costs no system call unless the thread is asleep.
typedef struct {
    atomic_bool signalled;
    atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} td_wakeup;

void td_wakeup_init(td_wakeup *wakeup);
void td_wakeup_destroy(td_wakeup *wakeup);
void td_wakeup_signal(td_wakeup *wakeup);

// Whether it has been signalled since the last call.
bool td_wakeup_consume(td_wakeup *wakeup);

// Sleeps until it is signalled, or until td_microseconds reaches `deadline`.
void td_wakeup_wait(td_wakeup *wakeup, int64_t deadline);

#endif
