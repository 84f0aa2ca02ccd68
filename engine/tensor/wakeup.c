// A flag that spares the lock while the thread is awake.
#include "engine/tensor/wakeup.h"

void td_wakeup_init(td_wakeup *wakeup)
{
    td_condition_init(&wakeup->wake);
    pthread_mutex_init(&wakeup->lock, NULL);
    wakeup->signalled = false;
    wakeup->asleep = false;
}

void td_wakeup_destroy(td_wakeup *wakeup)
{
    pthread_cond_destroy(&wakeup->wake);
    pthread_mutex_destroy(&wakeup->lock);
}

// Passing through the lock makes sure that a thread which is falling asleep has done so.
void td_wakeup_signal(td_wakeup *wakeup)
{
    if (!atomic_exchange(&wakeup->signalled, true) && wakeup->asleep) {
        pthread_mutex_lock(&wakeup->lock);
        pthread_mutex_unlock(&wakeup->lock);
        pthread_cond_signal(&wakeup->wake);
    }
}

bool td_wakeup_consume(td_wakeup *wakeup)
{
    return wakeup->signalled && atomic_exchange(&wakeup->signalled, false);
}

void td_wakeup_wait(td_wakeup *wakeup, int64_t deadline)
{
    pthread_mutex_lock(&wakeup->lock);
    wakeup->asleep = true;
    for (int late = 0; !wakeup->signalled && !late;) {
        late = td_condition_wait(&wakeup->wake, &wakeup->lock, deadline);
    }
    wakeup->asleep = false;
    pthread_mutex_unlock(&wakeup->lock);
}
