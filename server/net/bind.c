// Makes listening sockets. It does not leave this to libuv, which cannot tell a stale socket file
// from a live one.
#include "server/net/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum {
    SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC
};

static td_status fail_with(int cause, td_error *error)
{
    switch (cause) {
    case EADDRINUSE:
        return td_fail(error, TD_BUSY, "another process is listening there");
    case ENOENT:
        return td_fail(error, TD_NOT_FOUND, "its folder does not exist");
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
        return td_fail(error, TD_NOT_FOUND, "this machine does not have that address");
    case EACCES:
    case EPERM:
    case EROFS:
    case ENOTDIR:
        return td_fail(error, TD_INVALID_ARGUMENT, "%s", strerror(cause));
    default:
        return td_fail(error, TD_INTERNAL, "%s", strerror(cause));
    }
}

static bool switch_on(int descriptor, int level, int option)
{
    return setsockopt(descriptor, level, option, &(int){1}, sizeof(int)) == 0;
}

// Accepted sockets inherit these. Keep-alive finds the peers that vanished while idle.
static bool configure_accepted(int descriptor)
{
    return switch_on(descriptor, SOL_SOCKET, SO_KEEPALIVE) &&
           switch_on(descriptor, IPPROTO_TCP, TCP_NODELAY);
}

static bool configure_tcp(int descriptor, int family)
{
    return switch_on(descriptor, SOL_SOCKET, SO_REUSEADDR) && configure_accepted(descriptor) &&
           (family != AF_INET6 || switch_on(descriptor, IPPROTO_IPV6, IPV6_V6ONLY));
}

static td_status listen_at(int *descriptor, const struct sockaddr *place, socklen_t size,
                           td_error *error)
{
    *descriptor = socket(place->sa_family, SOCKET_TYPE, 0);
    if (*descriptor < 0) {
        return fail_with(errno, error);
    }
    if ((place->sa_family == AF_UNIX || configure_tcp(*descriptor, place->sa_family)) &&
        bind(*descriptor, place, size) == 0 && listen(*descriptor, SOMAXCONN) == 0) {
        return TD_OK;
    }
    const int cause = errno;
    close(*descriptor);
    return fail_with(cause, error);
}

static td_status make_private_folder(td_error *error)
{
    const td_address_string folder = td_address_private_folder();
    struct stat status;

    if ((mkdir(folder.text, 0700) != 0 && errno != EEXIST) || lstat(folder.text, &status) != 0) {
        return fail_with(errno, error);
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != getuid() || (status.st_mode & 0077) != 0) {
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "%s is not a folder that this user alone can use; remove it, or set --listen",
            folder.text);
    }
    return TD_OK;
}

static td_status remove_if_stale(const struct sockaddr_un *place, td_error *error)
{
    struct stat status;

    if (lstat(place->sun_path, &status) != 0) {
        return TD_OK;
    }
    if (!S_ISSOCK(status.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "a file that is not a socket is in the way");
    }
    const int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (probe < 0) {
        return fail_with(errno, error);
    }
    const bool is_stale =
        connect(probe, (const struct sockaddr *)place, sizeof *place) != 0 && errno == ECONNREFUSED;
    close(probe);
    return is_stale && unlink(place->sun_path) != 0 ? fail_with(errno, error) : TD_OK;
}

td_status td_bind_unix(int *descriptor, const td_address *address, td_error *error)
{
    struct sockaddr_un place = {.sun_family = AF_UNIX};

    memcpy(place.sun_path, address->path, sizeof place.sun_path);
    if (td_address_is_in_private_folder(address)) {
        TD_TRY(make_private_folder(error));
    }
    TD_TRY(remove_if_stale(&place, error));
    return listen_at(descriptor, (const struct sockaddr *)&place, sizeof place, error);
}

td_status td_bind_tcp(int *descriptor, const struct sockaddr *place, socklen_t size,
                      td_error *error)
{
    return listen_at(descriptor, place, size, error);
}

static int option_of(int descriptor, int option)
{
    int value = 0;

    getsockopt(descriptor, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

static td_address tcp_address(const struct sockaddr *place)
{
    td_address address = {.kind = TD_ADDRESS_TCP};

    uv_ip_name(place, address.host, sizeof address.host);
    address.port =
        ntohs(place->sa_family == AF_INET ? ((const struct sockaddr_in *)place)->sin_port
                                          : ((const struct sockaddr_in6 *)place)->sin6_port);
    return address;
}

td_status td_bind_adopt(td_address *address, bool *is_local, int descriptor, td_error *error)
{
    const int family = option_of(descriptor, SO_DOMAIN);
    struct sockaddr_storage place;

    memset(&place, 0, sizeof place); // an initializer may leave out the padding, which IPv6 uses
    if (!option_of(descriptor, SO_ACCEPTCONN) || option_of(descriptor, SO_TYPE) != SOCK_STREAM ||
        (family != AF_UNIX && family != AF_INET && family != AF_INET6)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "it is not a Unix or TCP socket that listens; use ListenStream= with "
                       "Accept=no");
    }
    if (getsockname(descriptor, (struct sockaddr *)&place, &(socklen_t){sizeof place}) != 0 ||
        fcntl(descriptor, F_SETFL, O_NONBLOCK) != 0 ||
        fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0 ||
        (family != AF_UNIX && !configure_accepted(descriptor))) {
        return fail_with(errno, error);
    }
    if (family == AF_UNIX) {
        *address = (td_address){.kind = TD_ADDRESS_UNIX};
        memcpy(address->path, ((struct sockaddr_un *)&place)->sun_path, sizeof address->path - 1);
        if (!address->path[0]) {
            address->path[0] = '@';
        }
    } else {
        *address = tcp_address((struct sockaddr *)&place);
    }
    *is_local = family == AF_UNIX || td_is_loopback((struct sockaddr *)&place);
    return TD_OK;
}

bool td_is_unix_socket(int descriptor)
{
    return option_of(descriptor, SO_DOMAIN) == AF_UNIX;
}

bool td_is_loopback(const struct sockaddr *place)
{
    if (place->sa_family == AF_INET) {
        return ntohl(((const struct sockaddr_in *)place)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)place)->sin6_addr);
}

td_address_string td_tcp_text(const struct sockaddr *place)
{
    const td_address address = tcp_address(place);

    return td_address_text(&address);
}

td_address_string td_peer_text(int descriptor)
{
    struct sockaddr_storage place;
    struct ucred peer = {0};
    td_address_string result = {"a client that has gone"};

    memset(&place, 0, sizeof place);
    if (td_is_unix_socket(descriptor)) {
        getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        snprintf(result.text, sizeof result.text, "pid %d", (int)peer.pid);
    } else if (getpeername(descriptor, (struct sockaddr *)&place, &(socklen_t){sizeof place}) ==
               0) {
        result = td_tcp_text((struct sockaddr *)&place);
    }
    return result;
}
