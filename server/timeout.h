// Timers for what clients are held to. Unlike libuv's, they do not count the time that the process
// spends suspended. All on the loop's thread.
#ifndef TD_SERVER_TIMEOUT_H
#define TD_SERVER_TIMEOUT_H

#include <stdbool.h>
#include <uv.h>

uint64_t td_now_ms(void); // by engine/running_clock.h

typedef struct {
    uv_timer_t timer; // initialize, stop and close it as any other; its `data` is the owner's
    uv_timer_cb expire;
    uint64_t deadline;
} td_timeout;

// Calls `expire` once, when td_now_ms has reached the deadline. It replaces an earlier start.
void td_timeout_start(td_timeout *timeout, uv_timer_cb expire, uint64_t deadline);

// Renews the clock's lease while the daemon has clients.
typedef struct {
    uv_timer_t timer;
    bool is_needed;
} td_heartbeat;

void td_heartbeat_init(td_heartbeat *heartbeat, uv_loop_t *loop);
void td_heartbeat_update(td_heartbeat *heartbeat, bool is_needed);

#endif
