// Times and watches one HTTP connection.
#include "server/http/peer.h"

#include "proto/core/alloc.h"
#include "server/log.h"
#include "server/net/bind.h"
#include "server/net/identity.h"

// The library misses a hang-up that arrives together with the last bytes. Those may be a whole
// request, from a client that still reads, so the connection has this long for each step.
#define AFTER_HANG_UP_MS 1000

static void on_stall(uv_timer_t *timer)
{
    td_peer *peer = timer->data;

    if (peer->awaited && !peer->has_hung_up) {
        td_log_as(TD_LOG_WARNING, "dropped %s: it did not %s in %s ms (stall_timeout_ms)",
                  peer->name.text, peer->awaited,
                  td_count_text((int64_t)peer->http->calls->limits->stall_timeout_ms).text);
    }
    td_peer_close(peer);
}

void td_peer_await(td_peer *peer, const char *awaited)
{
    const uint64_t limit = peer->http->calls->limits->stall_timeout_ms;

    peer->awaited = awaited;
    td_timeout_start(&peer->timeout, on_stall,
                     td_now_ms() + (peer->has_hung_up ? TD_MIN(limit, AFTER_HANG_UP_MS) : limit));
}

static void on_hang_up(uv_poll_t *poll, int status, int events)
{
    td_peer *peer = poll->data;

    (void)status;
    (void)events;
    uv_poll_stop(poll);
    peer->has_hung_up = true;
    if (peer->is_parked) {
        td_peer_close(peer);
    } else {
        td_peer_await(peer, peer->awaited);
    }
}

void td_peer_park(td_peer *peer)
{
    peer->is_parked = true;
    MHD_suspend_connection(peer->connection);
    uv_timer_stop(&peer->timeout.timer);

    // A client that has hung up is reported again, outside the library's callback.
    if (peer->has_hung_up) {
        uv_poll_start(&peer->poll, UV_DISCONNECT, on_hang_up);
    }
}

void td_peer_wake(td_peer *peer)
{
    if (peer->is_parked) {
        peer->is_parked = false;
        peer->http->has_news = true;
        MHD_resume_connection(peer->connection);
    }
}

void td_peer_close(td_peer *peer)
{
    peer->is_closed = true;
    shutdown(peer->descriptor, SHUT_RDWR);
    td_peer_wake(peer);
}

// The library marks such a connection as closed, but frees it only when it next looks at it. It
// looks in every run at those that have a timeout of their own, and at others perhaps never.
void td_peer_abandon(td_peer *peer)
{
    MHD_set_connection_option(peer->connection, MHD_CONNECTION_OPTION_TIMEOUT, 1u);
    peer->http->has_news = true;
}

static td_peer *open_peer(td_http *http, struct MHD_Connection *connection)
{
    const int descriptor =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const struct sockaddr *place =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    td_peer *peer = TD_NEW(td_peer, 1);

    if (!peer || uv_poll_init(http->calls->loop, &peer->poll, descriptor) != 0) {
        td_log_as(TD_LOG_WARNING, "dropped %s: out of host memory",
                  td_peer_text(descriptor, place).text);
        shutdown(descriptor, SHUT_RDWR);
        td_free(peer);
        return NULL;
    }
    peer->http = http;
    peer->connection = connection;
    peer->descriptor = descriptor;
    peer->name = td_peer_text(descriptor, place);
    peer->identity = http->needs_auth ? TD_NO_IDENTITY : td_identity_of_peer(descriptor);
    peer->is_tcp = place->sa_family != AF_UNIX;
    peer->references = 2; // the poll and the timer
    uv_timer_init(http->calls->loop, &peer->timeout.timer);
    peer->timeout.timer.data = peer;
    peer->poll.data = peer;
    td_list_append(&http->peers, &peer->link);
    http->peer_count++;
    uv_poll_start(&peer->poll, UV_DISCONNECT, on_hang_up);
    td_peer_await(peer, NULL);
    return peer;
}

static void on_handle_closed(uv_handle_t *handle)
{
    td_peer *peer = handle->data;

    if (--peer->references == 0) {
        td_free(peer);
    }
}

void td_peer_on_change(void *http, struct MHD_Connection *connection, void **context,
                       enum MHD_ConnectionNotificationCode change)
{
    td_peer *peer = *context;

    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = open_peer(http, connection);
    } else if (peer) {
        td_list_remove(&peer->link);
        peer->http->peer_count--;
        uv_close((uv_handle_t *)&peer->timeout.timer, on_handle_closed);
        uv_close((uv_handle_t *)&peer->poll, on_handle_closed);
    }
}

td_peer *td_peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}
