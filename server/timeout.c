// A timer that wakes before its deadline, because the clock stood still, waits for the rest.
#include "server/timeout.h"

#include "engine/engine.h"

enum {
    HEARTBEAT_MS = 100,
    LEASE_MS = 200, // the most that a suspension costs a client
};

uint64_t td_now_ms(void)
{
    return (uint64_t)td_running_microseconds() / 1000;
}

static void on_timer(uv_timer_t *timer)
{
    td_timeout *timeout = TD_CONTAINER_OF(timer, td_timeout, timer);

    if (td_now_ms() < timeout->deadline) {
        td_timeout_start(timeout, timeout->expire, timeout->deadline);
    } else {
        timeout->expire(timer);
    }
}

void td_timeout_start(td_timeout *timeout, uv_timer_cb expire, uint64_t deadline)
{
    const uint64_t now = td_now_ms();

    timeout->expire = expire;
    timeout->deadline = deadline;
    uv_timer_start(&timeout->timer, on_timer, deadline - TD_MIN(deadline, now), 0);
}

static void beat(uv_timer_t *timer)
{
    if (TD_CONTAINER_OF(timer, td_heartbeat, timer)->is_needed) {
        td_running_clock_lease(LEASE_MS * INT64_C(1000));
        uv_timer_start(timer, beat, HEARTBEAT_MS, 0);
    } else {
        td_running_clock_lease(TD_ENDLESS_LEASE);
    }
}

void td_heartbeat_init(td_heartbeat *heartbeat, uv_loop_t *loop)
{
    uv_timer_init(loop, &heartbeat->timer);
}

void td_heartbeat_update(td_heartbeat *heartbeat, bool is_needed)
{
    heartbeat->is_needed = is_needed;
    if (is_needed && !uv_is_active((uv_handle_t *)&heartbeat->timer)) {
        beat(&heartbeat->timer);
    }
}
