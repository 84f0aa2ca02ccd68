// A step is some sixty short loops, so members spin between them, and sleep only when idle.
// A loop waits for its items and not for its members: one that is descheduled holds nothing up.
//
// A coroutine that pauses takes its unclaimed items back. Members finish those that they have
// begun, while the rest of the team serves other loops.
#include "kernels/cpu/team.h"

#include <pthread.h>
#include <stdatomic.h>

#include "kernels/cpu/coroutine.h"
#include "kernels/cpu/spin.h"
#include "proto/core/alloc.h"

#define SPINS_PER_YIELD 256
#define SPINS_BEFORE_SLEEP (64 * SPINS_PER_YIELD)

typedef struct {
    td_team *team;
    td_team_work *work;
    const void *context;
    int items;
    atomic_int unfinished;

    // Only a coroutine's loop has these.
    td_coroutine *coroutine;
    atomic_int begun;
    atomic_bool has_advanced; // a member has called td_keep_going
} loop;

struct td_team {
    loop *offered; // it stays in place while any of its items is claimed and not begun
    atomic_int unclaimed;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_int sleepers;
    atomic_bool stopping;
    atomic_int members;
    int size;
    pthread_t threads[];
};

// The loop of a coroutine that this thread has a part in.
static _Thread_local loop *joined;

static void do_item(loop *own, int item, int member)
{
    if (own->coroutine) {
        loop *const outer = joined;

        own->begun++;
        joined = own;
        if (td_keep_going()) {
            own->work(own->context, item, member);
        }
        joined = outer;
    } else {
        own->work(own->context, item, member);
    }
    own->unfinished--;
}

// Returns whether there was anything to do.
static bool take_items(td_team *team, int member)
{
    bool worked = false;

    for (int left = team->unclaimed; left > 0;) {
        if (atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1)) {
            do_item(team->offered, team->offered->items - left, member);
            worked = true;
            left = team->unclaimed;
        }
    }
    return worked;
}

static void sleep_until_needed(td_team *team)
{
    pthread_mutex_lock(&team->lock);
    team->sleepers++;
    while (team->unclaimed == 0 && !team->stopping) {
        pthread_cond_wait(&team->wake, &team->lock);
    }
    team->sleepers--;
    pthread_mutex_unlock(&team->lock);
}

static void wake_all(td_team *team)
{
    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);
}

static void *run_member(void *argument)
{
    td_team *team = argument;
    const int member = ++team->members;
    unsigned spins = 0;

    pthread_setname_np(pthread_self(), "team");
    while (!team->stopping) {
        if (take_items(team, member)) {
            spins = 0;
        } else if (++spins < SPINS_BEFORE_SLEEP) {
            td_spin(spins, SPINS_PER_YIELD);
        } else {
            sleep_until_needed(team);
            spins = 0;
        }
    }
    return NULL;
}

td_status td_team_start(td_team **started, int size, td_error *error)
{
    td_team *team = td_alloc(1, sizeof *team + (size_t)size * sizeof(pthread_t));

    if (!team) {
        return td_fail_memory(error);
    }
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);
    for (team->size = 1; team->size < size; team->size++) {
        if (pthread_create(&team->threads[team->size], NULL, run_member, team) != 0) {
            td_team_stop(team);
            return td_fail(error, TD_OUT_OF_MEMORY, "cannot start %d threads. Lower --threads",
                           size);
        }
    }
    *started = team;
    return TD_OK;
}

void td_team_stop(td_team *team)
{
    team->stopping = true;
    wake_all(team);
    for (int i = 1; i < team->size; i++) {
        pthread_join(team->threads[i], NULL);
    }
    pthread_cond_destroy(&team->wake);
    pthread_mutex_destroy(&team->lock);
    td_free(team);
}

int td_team_size(const td_team *team)
{
    return team->size;
}

static void offer(loop *own, int unclaimed)
{
    own->team->offered = own;
    own->team->unclaimed = unclaimed;
    if (own->team->sleepers > 0) {
        wake_all(own->team);
    }
}

// Returns how many items no one had claimed.
static int withdraw(loop *own)
{
    const int unclaimed = atomic_exchange(&own->team->unclaimed, 0);

    for (unsigned spins = 1; own->begun < own->items - unclaimed; spins++) {
        td_spin(spins, SPINS_PER_YIELD);
    }
    return unclaimed;
}

bool td_keep_going(void)
{
    td_coroutine *coroutine = td_coroutine_self();

    if (!coroutine) {
        if (joined && !joined->has_advanced) {
            joined->has_advanced = true;
        }
        return !joined || !td_coroutine_is_cancelled(joined->coroutine);
    }
    if (td_coroutine_should_yield(coroutine)) {
        const int unclaimed = joined ? withdraw(joined) : 0;

        td_coroutine_yield(coroutine);
        if (unclaimed > 0) {
            offer(joined, unclaimed);
        }
    }
    return !td_coroutine_is_cancelled(coroutine);
}

void td_team_run(td_team *team, int items, td_team_work *work, const void *context)
{
    if (!td_keep_going()) {
        return;
    }
    if (items == 1) {
        work(context, 0, 0);
        return;
    }
    loop own = {team, work, context, items, items, .coroutine = td_coroutine_self()};

    offer(&own, items);
    take_items(team, 0);

    // A pause counts as progress, so there is none while the members make none.
    joined = own.coroutine ? &own : NULL;
    for (unsigned spins = 1; own.unfinished > 0; spins++) {
        td_spin(spins, SPINS_PER_YIELD);
        if (own.has_advanced) {
            own.has_advanced = false;
            td_keep_going();
        }
    }
    joined = NULL;
}
