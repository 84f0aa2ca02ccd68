// Keeps the loop awake for a moment after a tensor call starts or ends. A small op takes a GPU less
// time than a thread needs to fall asleep and be woken, and the client's next call is as near.
#ifndef TD_SERVER_BUSY_POLL_H
#define TD_SERVER_BUSY_POLL_H

#include "server/call.h"

typedef struct {
    uv_idle_t idle; // while it is started, the loop looks at its sockets without waiting
    td_calls *calls;
    uint64_t length; // in nanoseconds
    uint64_t until;
} td_busy_poll;

void td_busy_poll_init(td_busy_poll *busy_poll, td_calls *calls, uint64_t microseconds);

// Call it just before the loop waits. Returns true if the engine has news.
bool td_busy_poll_check(td_busy_poll *busy_poll);

#endif
