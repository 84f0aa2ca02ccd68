// Asks the kernel who owns the other end of a socket.
#include "server/net/identity.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "server/log.h"

// An identity is one of these in its top two bits, and a number in the rest.
typedef enum {
    BY_TOKEN = 1,
    BY_UID,
    BY_CONNECTION,
} identity_kind;

enum {
    KIND_SHIFT = 62,
    OVERFLOW_UID = 65534,
};

typedef union {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} socket_address;

static uint64_t identity_from(identity_kind kind, uint64_t number)
{
    return (uint64_t)kind << KIND_SHIFT | number;
}

uint64_t td_identity_of_token(size_t number)
{
    return identity_from(BY_TOKEN, number);
}

bool td_identity_is_unknown(uint64_t identity)
{
    return identity >> KIND_SHIFT == BY_CONNECTION;
}

static bool find_unix_uid(uid_t *uid, int descriptor)
{
    struct ucred peer = {0};
    const bool found =
        getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0;

    *uid = peer.uid;
    return found;
}

static void copy_end(__be32 *host, __be16 *port, const socket_address *end)
{
    if (end->any.sa_family == AF_INET) {
        *host = end->ipv4.sin_addr.s_addr;
        *port = end->ipv4.sin_port;
    } else {
        memcpy(host, &end->ipv6.sin6_addr, sizeof end->ipv6.sin6_addr);
        *port = end->ipv6.sin6_port;
    }
}

// Looks up one socket with sock_diag(7). The kernel has answered by the time that `send` returns.
static bool describe_socket(struct inet_diag_msg *found, struct inet_diag_req_v2 wanted)
{
    static bool has_warned;
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST}, wanted};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer = {0};
    const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    if (kernel < 0) {
        if (!has_warned) {
            td_log_as(TD_LOG_WARNING,
                      "cannot learn which user a TCP client is (AF_NETLINK: %s), so such "
                      "connections share no prefixes; use a Unix socket, or --token-file",
                      strerror(errno));
        }
        has_warned = true;
        return false;
    }
    const bool is_answered = send(kernel, &question, sizeof question, 0) == sizeof question &&
                             recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                             answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    *found = answer.body;
    return is_answered;
}

static bool find_tcp_uid(uid_t *uid, int descriptor, const socket_address *ours)
{
    struct inet_diag_req_v2 wanted = {
        .sdiag_family = (uint8_t)ours->any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = UINT32_MAX,
        .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    socket_address theirs = {.ipv6 = {0}};
    struct inet_diag_msg found = {0};

    if (getpeername(descriptor, &theirs.any, &(socklen_t){sizeof theirs}) != 0) {
        return false;
    }
    copy_end(wanted.id.idiag_src, &wanted.id.idiag_sport, &theirs);
    copy_end(wanted.id.idiag_dst, &wanted.id.idiag_dport, ours);

    // A socket that its owner has closed has no inode, and reads as root's. And where none matches,
    // the kernel gives one that listens on that port, which has no peer.
    const bool is_theirs = describe_socket(&found, wanted) && found.idiag_inode != 0 &&
                           found.id.idiag_dport == wanted.id.idiag_dport;
    *uid = found.idiag_uid;
    return is_theirs;
}

// In a container, every user that has no uid there is shown as OVERFLOW_UID.
static bool sees_every_uid(void)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    char range[64] = "";

    if (map) {
        range[fread(range, 1, sizeof range - 1, map)] = '\0';
        fclose(map);
    }
    return strstr(range, " 4294967295\n") != NULL;
}

uint64_t td_identity_of_peer(int descriptor)
{
    static uint64_t unidentified;
    socket_address ours = {.ipv6 = {0}};
    uid_t uid = 0;
    const bool found = getsockname(descriptor, &ours.any, &(socklen_t){sizeof ours}) == 0 &&
                       (ours.any.sa_family == AF_UNIX ? find_unix_uid(&uid, descriptor)
                                                      : find_tcp_uid(&uid, descriptor, &ours));

    return found && (uid != OVERFLOW_UID || sees_every_uid())
               ? identity_from(BY_UID, uid)
               : identity_from(BY_CONNECTION, ++unidentified);
}
