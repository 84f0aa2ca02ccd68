// Peeks at a connection's first byte, and tells a client of another protocol what this port speaks.
#include "server/http/accept.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "server/http/failure.h"
#include "server/http/peer.h"
#include "server/log.h"
#include "server/net/connection.h"

enum {
    TLS_HANDSHAKE = 0x16,
    RPC_NOTIFICATION = 0x93, // MessagePack's lists of three and of four
    RPC_REQUEST = 0x94,
};

static void end(td_peer *peer)
{
    const int descriptor = peer->descriptor;

    td_peer_free(peer);
    close(descriptor);
}

static bool has_ended(const td_peer *peer, ssize_t received)
{
    return peer->is_closed || received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR);
}

// Closing on a client that still sends would reset it, and it might never read the refusal.
static void discard_input(uv_poll_t *poll, int status, int events)
{
    td_peer *peer = poll->data;
    char input[16 << 10];

    (void)events;
    if (status < 0 || has_ended(peer, recv(peer->descriptor, input, sizeof input, 0))) {
        end(peer);
    }
}

static void refuse(td_peer *peer, bool speaks_tls)
{
    td_error error;

    if (speaks_tls) {
        td_error_set(&error, TD_UNSUPPORTED,
                     "this address speaks no TLS; use http://, not https://");
        td_send_http_refusal(peer->http->calls, peer->descriptor, &error);
    } else {
        td_error_set(
            &error, TD_UNSUPPORTED,
            "this is the daemon's HTTP address (--http); connect to its RPC address (--listen)");
        td_send_rpc_refusal(peer->http->calls, peer->descriptor, &error);
    }
    shutdown(peer->descriptor, SHUT_WR);
    uv_poll_start(&peer->poll, UV_READABLE, discard_input);
}

// The library opens a peer of its own for the socket.
static void hand_over(td_peer *peer)
{
    td_http *http = peer->http;
    const td_address_string name = peer->name;
    const int descriptor = peer->descriptor;
    struct sockaddr_storage place;
    socklen_t size = sizeof place;

    td_peer_free(peer);
    if (getpeername(descriptor, (struct sockaddr *)&place, &size) != 0) {
        close(descriptor);
    } else if (!MHD_add_connection(http->daemon, descriptor, (struct sockaddr *)&place, size)) {
        td_log_as(TD_LOG_WARNING, "dropped %s: %s", name.text, strerror(errno));
    }
    http->has_news = true;
}

static void on_first_byte(uv_poll_t *poll, int status, int events)
{
    td_peer *peer = poll->data;
    uint8_t byte = 0;
    const ssize_t size = recv(peer->descriptor, &byte, 1, MSG_PEEK);

    (void)events;
    if (status < 0 || has_ended(peer, size)) {
        end(peer);
    } else if (byte == RPC_REQUEST || byte == RPC_NOTIFICATION || byte == TLS_HANDSHAKE) {
        refuse(peer, byte == TLS_HANDSHAKE);
    } else if (size > 0) {
        hand_over(peer);
    }
}

void td_http_accept(td_http *http, int descriptor)
{
    td_peer *peer = td_peer_open(http, descriptor);

    if (peer) {
        uv_poll_start(&peer->poll, UV_READABLE, on_first_byte);
    } else {
        close(descriptor);
    }
}

void td_http_close_unclaimed(td_http *http)
{
    TD_LIST_EACH (link, &http->peers) {
        td_peer *peer = TD_CONTAINER_OF(link, td_peer, link);
        if (!peer->connection) {
            end(peer);
        }
    }
}
