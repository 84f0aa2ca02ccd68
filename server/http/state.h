// What all HTTP connections and requests share. http.c drives it.
#ifndef TD_SERVER_HTTP_STATE_H
#define TD_SERVER_HTTP_STATE_H

#include "server/call.h"
#include "server/net/listener.h"
#include "server/net/quota.h"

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

#endif
