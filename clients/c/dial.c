// Finding the daemon and its token.
#include "clients/c/dial.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "clients/c/errors.h"
#include "proto/core/alloc.h"

#define MAX_TOKEN_FILE 4096 // no more can be sent before `auth`
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define BLANKS " \t\r\n"
#define QUIET_S 30 // before the first probe
#define PROBE_INTERVAL_S 10
#define PROBES 3

// Each dial function returns NULL once it is connected, and otherwise the reason why not.

static const char *dial_socket(int *descriptor, const struct sockaddr *peer, socklen_t size,
                               int64_t timeout_ms)
{
    const struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    const int made = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int outcome;

    if (made < 0) {
        return strerror(errno);
    }
    setsockopt(made, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit); // it bounds connect too
    do {
        outcome = connect(made, peer, size);
    } while (outcome < 0 && errno == EINTR);

    if (outcome < 0) {
        const int cause = errno == EINPROGRESS || errno == EAGAIN ? ETIMEDOUT : errno;
        close(made);
        return strerror(cause);
    }
    *descriptor = made;
    return NULL;
}

// A call may rightly wait in silence for long. Only probes show that the peer's machine is gone.
static void configure_tcp(int descriptor)
{
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &(int){QUIET_S}, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &(int){PROBE_INTERVAL_S}, sizeof(int));
    setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPCNT, &(int){PROBES}, sizeof(int));
    setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

static const char *dial_tcp(int *descriptor, const td_address *address, int64_t timeout_ms)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *peers;
    char port[8];

    snprintf(port, sizeof port, "%u", address->port);
    const int resolved = getaddrinfo(address->host, port, &hints, &peers);
    if (resolved != 0) {
        return gai_strerror(resolved);
    }

    const char *reason = "the host has no address";
    for (const struct addrinfo *peer = peers; peer && reason; peer = peer->ai_next) {
        reason = dial_socket(descriptor, peer->ai_addr, peer->ai_addrlen, timeout_ms);
    }
    freeaddrinfo(peers);
    if (!reason) {
        configure_tcp(*descriptor);
    }
    return reason;
}

static const char *dial_unix(int *descriptor, const td_address *address, int64_t timeout_ms)
{
    struct sockaddr_un peer = {.sun_family = AF_UNIX};
    struct stat folder;

    // Anyone can make a folder in /tmp, and would then be sent our prompts and our token.
    if (td_address_is_in_private_folder(address) &&
        lstat(td_address_private_folder().text, &folder) == 0 && folder.st_uid != getuid()) {
        return "its folder belongs to another user";
    }
    memcpy(peer.sun_path, address->path, sizeof peer.sun_path);
    return dial_socket(descriptor, (const struct sockaddr *)&peer, sizeof peer, timeout_ms);
}

static const char *dial(int *descriptor, const td_address *address, int64_t timeout_ms)
{
    return address->kind == TD_ADDRESS_UNIX ? dial_unix(descriptor, address, timeout_ms)
                                            : dial_tcp(descriptor, address, timeout_ms);
}

// Fills one or two addresses to try.
static td_status list_addresses(td_address *addresses, size_t *count, const char *given,
                                td_error *error)
{
    const char *variable = getenv("TENSORD_ADDRESS");

    *count = 1;
    if (given) {
        return td_address_parse_peer(&addresses[0], given, error);
    }
    if (variable && variable[0]) {
        const td_status status = td_address_parse_peer(&addresses[0], variable, error);
        return status == TD_OK ? TD_OK : td_error_prefix(error, "TENSORD_ADDRESS");
    }
    if (td_address_default(&addresses[0], error) == TD_OK) {
        *count = 2;
    }
    return td_address_parse_peer(&addresses[*count - 1], TD_SYSTEM_ADDRESS, error);
}

tensord_status td_dial(int *descriptor, td_address *found, const tensord_connect_options *options,
                       tensord_error *error)
{
    td_address addresses[2];
    size_t count;
    td_error cause;
    char failures[800] = "";

    if (list_addresses(addresses, &count, options->address, &cause) != TD_OK) {
        return td_client_fail_from(error, &cause);
    }
    for (size_t i = 0; i < count; i++) {
        const char *reason = dial(descriptor, &addresses[i], options->timeout_ms);
        *found = addresses[i];
        if (!reason) {
            return TENSORD_OK;
        }
        const size_t used = strlen(failures);
        snprintf(failures + used, sizeof failures - used, "%s%s (%s)", i > 0 ? " or " : "",
                 td_address_text(found).text, reason);
    }
    return td_client_fail(error, TENSORD_UNAVAILABLE,
                          "no daemon answers at %s. Start one with: "
                          "tensord --model openai-community/gpt2",
                          failures);
}

tensord_status td_dial_again(int *descriptor, const td_address *found, int64_t timeout_ms,
                             tensord_error *error)
{
    const char *reason = dial(descriptor, found, timeout_ms);
    return reason ? td_client_fail(error, TENSORD_UNAVAILABLE, "%s", reason) : TENSORD_OK;
}

static tensord_status read_token(char **token, const char *path, tensord_error *error)
{
    char content[MAX_TOKEN_FILE + 2] = "";
    FILE *file = fopen(path, "rbe");
    const size_t size = file ? fread(content, 1, MAX_TOKEN_FILE + 1, file) : 0;
    const int cause = !file || ferror(file) ? errno : 0;

    if (file) {
        fclose(file);
    }
    if (cause) {
        return td_client_fail(error, TENSORD_NOT_FOUND, "cannot read the token file %s: %s", path,
                              strerror(cause));
    }
    if (size > MAX_TOKEN_FILE || strlen(content) < size) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the token file %s is not a short line of UTF-8 text", path);
    }

    const char *start = content;
    const char *end = content + size;
    if (strncmp(start, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
        start += strlen(BYTE_ORDER_MARK);
    }
    start += strspn(start, BLANKS);
    while (end > start && strchr(BLANKS, end[-1])) {
        end--;
    }
    if (start == end) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT, "the token file %s is empty", path);
    }
    *token = td_format("%.*s", (int)(end - start), start);
    return *token ? TENSORD_OK : td_client_fail_memory(error);
}

tensord_status td_dial_token(char **token, const tensord_connect_options *options,
                             tensord_error *error)
{
    const char *path = options->token_file ? options->token_file : getenv("TENSORD_TOKEN_FILE");

    *token = NULL;
    if (options->token && options->token[0]) {
        *token = td_format("%s", options->token);
        return *token ? TENSORD_OK : td_client_fail_memory(error);
    }
    return !options->token && path && path[0] ? read_token(token, path, error) : TENSORD_OK;
}
