// Joins libmicrohttpd to the loop. The library has no thread and no listener of its own: it is
// handed sockets, and is run whenever its epoll descriptor or a request has news.
#include "server/http/http.h"

#include <errno.h>
#include <string.h>

#include "server/http/accept.h"
#include "server/http/handler.h"
#include "server/http/peer.h"

enum {
    RUNS_PER_TURN = 8, // a run takes each connection through one read or write
};

static void on_accept(td_listeners *listeners, int descriptor)
{
    td_http_accept(TD_CONTAINER_OF(listeners, td_http, listeners), descriptor);
}

void td_http_init(td_http *http, td_calls *calls, bool needs_auth)
{
    *http = (td_http){.calls = calls, .needs_auth = needs_auth};
    td_list_init(&http->peers);
    td_list_init(&http->requests);
    td_quota_init(&http->quota, calls->limits->max_connections, td_peer_evict);
    td_listeners_init(&http->listeners, calls->loop, on_accept, " for HTTP");
    uv_idle_init(calls->loop, &http->unfinished);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    TD_CONTAINER_OF(poll, td_http, poll)->has_news = true;
}

td_status td_http_start(td_http *http, td_error *error)
{
    const unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME;

    if (td_list_is_empty(&http->listeners.all)) {
        return TD_OK;
    }
    // clang-format off
    http->daemon = MHD_start_daemon(
        flags, 0, NULL, NULL, td_http_on_request, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, td_http_on_request_end, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, td_peer_on_change, http,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
        MHD_OPTION_END);
    // clang-format on
    const union MHD_DaemonInfo *info =
        http->daemon ? MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD) : NULL;

    if (!info || uv_poll_init(http->calls->loop, &http->poll, info->epoll_fd) != 0) {
        return td_fail(error, TD_INTERNAL, "cannot start libmicrohttpd: %s", strerror(errno));
    }
    uv_poll_start(&http->poll, UV_READABLE, on_ready);
    return TD_OK;
}

static bool has_work(td_http *http)
{
    MHD_UNSIGNED_LONG_LONG wait;

    return http->has_news || (MHD_get_timeout(http->daemon, &wait) && wait == 0);
}

static void stay_awake(uv_idle_t *idle)
{
    (void)idle;
}

void td_http_flush(td_http *http)
{
    if (!http->daemon) {
        return;
    }
    for (int i = 0; i < RUNS_PER_TURN && has_work(http); i++) {
        http->has_news = false;
        MHD_run(http->daemon);
    }
    if (has_work(http)) {
        uv_idle_start(&http->unfinished, stay_awake);
    } else {
        uv_idle_stop(&http->unfinished);
    }
}

void td_http_hang_up(td_http *http)
{
    TD_LIST_EACH (link, &http->peers) {
        td_peer *peer = TD_CONTAINER_OF(link, td_peer, link);
        if (!peer->is_parked) {
            td_peer_close(peer);
        }
    }
}

void td_http_close(td_http *http)
{
    td_listeners_close(&http->listeners);
    td_http_close_unclaimed(http);
    if (uv_is_active((uv_handle_t *)&http->poll)) {
        uv_poll_stop(&http->poll);
    }
    if (http->daemon) {
        MHD_stop_daemon(http->daemon);
        http->daemon = NULL;
    }
}
