// Parses and prints addresses.
#include "proto/wire/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A longer path would be cut short without a word by libuv, and name another file.
static td_status set_path(td_address *address, const char *start, const char *end, td_error *error)
{
    *address = (td_address){.kind = TD_ADDRESS_UNIX};
    const int length = snprintf(address->path, sizeof address->path, "%s%s", start, end);

    if (length <= 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "'unix:' has no path; write unix:PATH");
    }
    if ((size_t)length >= sizeof address->path) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a socket's path holds at most %zu bytes, and this one has %d: %s%s",
                       sizeof address->path - 1, length, start, end);
    }
    return TD_OK;
}

static bool has_scheme(const char *text, const char *scheme)
{
    return strncmp(text, scheme, strlen(scheme)) == 0 && text[strlen(scheme)] == ':';
}

static td_status parse_tcp(td_address *address, const char *text, const char *scheme,
                           td_error *error)
{
    const char *host = text + strlen(scheme) + 1;
    const char *colon = strrchr(host, ':');
    const char *port = colon ? colon + 1 : "";
    const size_t digits = strspn(port, "0123456789");
    const unsigned long number = strtoul(port, NULL, 10);

    if (digits == 0 || port[digits] != '\0' || number > UINT16_MAX) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' does not end with a port from 0 to 65535; write %s:HOST:PORT", text,
                       scheme);
    }

    size_t length = (size_t)(colon - host);
    if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
        host++;
        length -= 2;
    } else if (memchr(host, ':', length)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' has a colon in its host; write IPv6 in brackets, as %s:[::1]:PORT",
                       text, scheme);
    }
    if (length == 0 || length >= sizeof address->host || strcspn(host, "[]/ ") < length) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' has no valid host; write %s:HOST:PORT, as %s:127.0.0.1:%lu", text,
                       scheme, scheme, number);
    }
    *address = (td_address){.kind = TD_ADDRESS_TCP, .port = (uint16_t)number};
    memcpy(address->host, host, length);
    return TD_OK;
}

td_status td_address_parse(td_address *address, const char *text, td_error *error)
{
    if (has_scheme(text, "unix")) {
        return set_path(address, text + strlen("unix:"), "", error);
    }
    if (has_scheme(text, "tcp")) {
        return parse_tcp(address, text, "tcp", error);
    }
    if (has_scheme(text, "tls")) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the daemon speaks no TLS, so it cannot listen on '%s'; write "
                       "tcp:HOST:PORT, and put a proxy such as HAProxy in front of it",
                       text);
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "'%s' is not an address; write unix:PATH or tcp:HOST:PORT", text);
}

td_status td_address_parse_peer(td_address *address, const char *text, td_error *error)
{
    if (has_scheme(text, "unix") || has_scheme(text, "tcp")) {
        return td_address_parse(address, text, error);
    }
    if (!has_scheme(text, "tls")) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' is not an address; write unix:PATH or tcp:HOST:PORT, or tls:HOST:PORT",
                       text);
    }
    TD_TRY(parse_tcp(address, text, "tls", error));
    address->is_tls = true;
    return TD_OK;
}

td_status td_address_default(td_address *address, td_error *error)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const td_address_string private_folder = td_address_private_folder();

    return set_path(address, runtime && runtime[0] ? runtime : private_folder.text, "/tensord.sock",
                    error);
}

td_address_string td_address_private_folder(void)
{
    td_address_string folder;

    snprintf(folder.text, sizeof folder.text, "/tmp/tensord-%u", (unsigned)getuid());
    return folder;
}

bool td_address_is_in_private_folder(const td_address *address)
{
    const td_address_string folder = td_address_private_folder();
    const size_t length = strlen(folder.text);

    return address->kind == TD_ADDRESS_UNIX && strncmp(address->path, folder.text, length) == 0 &&
           address->path[length] == '/';
}

td_address_string td_address_text(const td_address *address)
{
    const char *scheme = address->is_tls ? "tls" : "tcp";
    td_address_string result;

    if (address->kind == TD_ADDRESS_UNIX) {
        snprintf(result.text, sizeof result.text, "unix:%s", address->path);
    } else if (strchr(address->host, ':')) {
        snprintf(result.text, sizeof result.text, "%s:[%s]:%u", scheme, address->host,
                 address->port);
    } else {
        snprintf(result.text, sizeof result.text, "%s:%s:%u", scheme, address->host, address->port);
    }
    return result;
}
