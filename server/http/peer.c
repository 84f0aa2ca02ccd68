// Times and watches one HTTP connection.
#include "server/http/peer.h"

#include "proto/core/alloc.h"
#include "server/http/failure.h"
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

void td_peer_evict(td_quota_slot *slot, const td_error *reason)
{
    td_peer *peer = TD_CONTAINER_OF(slot, td_peer, slot);

    td_log_as(TD_LOG_WARNING, "dropped %s: %s", peer->name.text, reason->message);
    td_peer_close(peer);
}

static td_status start_watching(td_peer *peer, td_http *http, int descriptor, td_error *error)
{
    peer->identity = http->needs_auth ? TD_NO_IDENTITY : td_identity_of_peer(descriptor);
    TD_TRY(td_quota_take(&http->quota, &peer->slot, peer->identity, error));
    if (uv_poll_init(http->calls->loop, &peer->poll, descriptor) != 0) {
        td_quota_release(&http->quota, &peer->slot);
        return td_fail_memory(error);
    }
    peer->http = http;
    peer->descriptor = descriptor;
    peer->name = td_peer_text(descriptor);
    peer->is_tcp = !td_is_unix_socket(descriptor);
    peer->references = 2; // the poll and the timer
    uv_timer_init(http->calls->loop, &peer->timeout.timer);
    peer->timeout.timer.data = peer;
    peer->poll.data = peer;
    td_list_append(&http->peers, &peer->link);
    http->peer_count++;
    td_peer_await(peer, NULL);
    return TD_OK;
}

td_peer *td_peer_open(td_http *http, int descriptor)
{
    td_peer *peer = TD_NEW(td_peer, 1);
    td_error error;

    if ((peer ? start_watching(peer, http, descriptor, &error) : td_fail_memory(&error)) != TD_OK) {
        td_send_http_refusal(http->calls, descriptor, &error);
        td_free(peer);
        return NULL;
    }
    return peer;
}

static void on_handle_closed(uv_handle_t *handle)
{
    td_peer *peer = handle->data;

    if (--peer->references == 0) {
        td_free(peer);
    }
}

void td_peer_free(td_peer *peer)
{
    td_list_remove(&peer->link);
    peer->http->peer_count--;
    td_quota_release(&peer->http->quota, &peer->slot);
    uv_close((uv_handle_t *)&peer->timeout.timer, on_handle_closed);
    uv_close((uv_handle_t *)&peer->poll, on_handle_closed);
}

static td_peer *open_for_library(td_http *http, struct MHD_Connection *connection)
{
    const int descriptor =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    td_peer *peer = td_peer_open(http, descriptor);

    if (peer) {
        peer->connection = connection;
        uv_poll_start(&peer->poll, UV_DISCONNECT, on_hang_up);
    } else {
        shutdown(descriptor, SHUT_RDWR);
    }
    return peer;
}

void td_peer_on_change(void *http, struct MHD_Connection *connection, void **context,
                       enum MHD_ConnectionNotificationCode change)
{
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = open_for_library(http, connection);
    } else if (*context) {
        td_peer_free(*context);
    }
}

td_peer *td_peer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}
