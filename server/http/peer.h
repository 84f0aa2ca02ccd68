// What libmicrohttpd does not watch on a connection: a client that hangs up, and one that is too
// slow. All on the loop's thread.
#ifndef TD_SERVER_HTTP_PEER_H
#define TD_SERVER_HTTP_PEER_H

#include <microhttpd.h>

#include "server/http/state.h"

typedef struct {
    td_http *http;
    td_link link;
    struct MHD_Connection *connection; // NULL before the library has the socket
    int descriptor;
    td_quota_slot slot;
    td_address_string name; // for the log
    uint64_t identity;      // of its uid, unless each request shows a token
    bool is_tcp;
    bool is_parked;
    bool has_hung_up;
    bool is_closed; // the library has yet to notice
    const char *awaited;

    uv_poll_t poll;
    td_timeout timeout;
    int references;
} td_peer;

// If there is no room for the connection, the client is told so and this returns NULL. Neither of
// these closes the socket.
td_peer *td_peer_open(td_http *http, int descriptor);
void td_peer_free(td_peer *peer);

td_eviction_handler td_peer_evict;

// For MHD_OPTION_NOTIFY_CONNECTION. The peer that it opens lives as long as the library's
// connection.
void td_peer_on_change(void *http, struct MHD_Connection *connection, void **context,
                       enum MHD_ConnectionNotificationCode change);

td_peer *td_peer_of(struct MHD_Connection *connection); // NULL if it was refused

// Gives the client stall_timeout_ms from now to do something, such as "read the response". With
// NULL the connection is idle, and its end is not worth a line in the log.
void td_peer_await(td_peer *peer, const char *awaited);

// From a callback of the library: it makes no more until the peer is woken or closed.
void td_peer_park(td_peer *peer);
void td_peer_wake(td_peer *peer); // does nothing unless it is parked

// The library ends the connection when it next runs.
void td_peer_close(td_peer *peer);

// From a callback of the library that is about to fail a response's body.
void td_peer_abandon(td_peer *peer);

#endif
