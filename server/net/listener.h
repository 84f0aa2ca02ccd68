// Listening sockets. All on the loop's thread.
#ifndef TD_SERVER_LISTENER_H
#define TD_SERVER_LISTENER_H

#include <uv.h>

#include "proto/core/list.h"
#include "proto/wire/address.h"

typedef struct td_listeners td_listeners;

// Takes over a connected, non-blocking socket.
typedef void td_accept_handler(td_listeners *listeners, int descriptor);

struct td_listeners {
    td_link all;
    td_accept_handler *accept;
    const char *purpose; // for the log: "" or " for HTTP"
    uv_timer_t retry;    // runs while the process is out of descriptors
    uv_timer_t file_check;
    bool exhausted;
};

void td_listeners_init(td_listeners *listeners, uv_loop_t *loop, td_accept_handler *accept,
                       const char *purpose);

// Takes a socket that a supervisor has passed in, whose file stays the supervisor's. Adding its
// address afterwards does nothing.
td_status td_listeners_adopt(td_listeners *listeners, int descriptor, bool guarded,
                             td_error *error);

// Clients can connect as soon as this returns, and wait until the loop runs. A host that has
// several addresses gets a socket for each. Unless `guarded` by a token, all must be loopback. A
// socket's file that is deleted later is made again.
td_status td_listeners_add(td_listeners *listeners, const td_address *address, bool guarded,
                           td_error *error);

// Closes the sockets and removes the files that it made.
void td_listeners_close(td_listeners *listeners);

#endif
