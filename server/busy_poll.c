// Polls the engine and the sockets in turn, for a bounded time.
#include "server/busy_poll.h"

#include <sched.h>

enum {
    ENGINE_TURN_US = 5 // between two looks at the sockets
};

void td_busy_poll_init(td_busy_poll *busy_poll, td_calls *calls, uint64_t microseconds)
{
    *busy_poll = (td_busy_poll){.calls = calls, .length = microseconds * 1000};
    uv_idle_init(calls->loop, &busy_poll->idle);
}

// The thread that it waits for may need this very core.
static void on_idle(uv_idle_t *idle)
{
    (void)idle;
    sched_yield();
}

bool td_busy_poll_check(td_busy_poll *busy_poll)
{
    td_calls *calls = busy_poll->calls;

    if (busy_poll->length == 0 || (!calls->tensor_activity && busy_poll->until == 0)) {
        return false;
    }
    const uint64_t now = uv_hrtime();
    if (calls->tensor_activity) {
        calls->tensor_activity = false;
        busy_poll->until = now + busy_poll->length;
        uv_idle_start(&busy_poll->idle, on_idle);
    } else if (now >= busy_poll->until) {
        busy_poll->until = 0;
        uv_idle_stop(&busy_poll->idle);
        return false;
    }
    return td_engine_await(calls->engine, ENGINE_TURN_US);
}
