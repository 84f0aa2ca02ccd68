// The HTTP side of the daemon: libmicrohttpd, run from the loop. All on the loop's thread.
#ifndef TD_SERVER_HTTP_H
#define TD_SERVER_HTTP_H

#include "server/net/listener.h"
#include "server/net/quota.h"
#include "server/rpc/call.h"

// Its memory and its connections are held to the same limits as RPC's, but counted apart.
typedef struct {
    td_calls *calls;
    bool needs_auth;
    td_listeners listeners;
    td_link peers;
    size_t peer_count;
    td_quota quota;
    td_link requests;
    size_t open; // requests that have arrived whole, and are not yet answered
    uint64_t receive_memory;
    uint64_t send_memory;

    struct MHD_Daemon *daemon; // NULL unless it listens
    uv_poll_t poll;
    uv_idle_t unfinished; // keeps the loop from waiting while the library has more to do
    bool has_news;
} td_http;

void td_http_init(td_http *http, td_calls *calls, bool needs_auth);

// Starts to serve, if any listener has been added.
td_status td_http_start(td_http *http, td_error *error);

// Reads and writes what can be. Call it before the loop waits.
void td_http_flush(td_http *http);

// Closes each connection that does not wait for the engine.
void td_http_hang_up(td_http *http);

// No request may be open.
void td_http_close(td_http *http);

#endif
