// A page from any site can make a browser send requests to a loopback port. They are told by what
// the browser adds and the page cannot remove: Origin, Sec-Fetch-Site, and the name in Host.
#include "server/http/access.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "proto/wire/message.h"
#include "server/config/origin.h"
#include "server/http/write.h"
#include "server/net/identity.h"

const char *td_header(const td_peer *peer, const char *name)
{
    return MHD_lookup_connection_value(peer->connection, MHD_HEADER_KIND, name);
}

bool td_is_fixed_host(const char *host)
{
    const bool is_ipv6 = host[0] == '[';
    struct in6_addr address;
    char name[INET6_ADDRSTRLEN + 1];

    host += is_ipv6;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, is_ipv6 ? "]" : ":"), host);
    return strcasecmp(name, "localhost") == 0 ||
           inet_pton(is_ipv6 ? AF_INET6 : AF_INET, name, &address) == 1;
}

const char *td_allowed_origin(const td_peer *peer, const td_options *options)
{
    const char *origin = options->origin_count > 0 ? td_header(peer, MHD_HTTP_HEADER_ORIGIN) : NULL;

    for (size_t i = 0; origin && i < options->origin_count; i++) {
        if (strcmp(options->origins[i], TD_ANY_ORIGIN) == 0) {
            return TD_ANY_ORIGIN;
        }
        if (strcasecmp(options->origins[i], origin) == 0) {
            return origin;
        }
    }
    return NULL;
}

bool td_is_preflight(const td_peer *peer, const char *method, const td_options *options)
{
    return strcmp(method, MHD_HTTP_METHOD_OPTIONS) == 0 && td_allowed_origin(peer, options) &&
           td_header(peer, "Access-Control-Request-Method");
}

static bool has_value(const char *header, const char *value)
{
    return header && strcasecmp(header, value) == 0;
}

// Behind a proxy with TLS, the built-in page's scheme is https.
static bool names_host(const char *origin, const char *host)
{
    return (strncmp(origin, "http://", 7) == 0 && has_value(host, origin + 7)) ||
           (strncmp(origin, "https://", 8) == 0 && has_value(host, origin + 8));
}

td_status td_check_origin(const td_peer *peer, const td_options *options, bool is_for_page,
                          td_error *error)
{
    const char *origin = td_header(peer, MHD_HTTP_HEADER_ORIGIN);
    const char *site = td_header(peer, "Sec-Fetch-Site");
    const char *host = td_header(peer, MHD_HTTP_HEADER_HOST);
    const bool is_same_origin = has_value(site, "same-origin");
    const bool is_other_site = site && !is_same_origin && !has_value(site, "none"); // none: typed
    const bool is_allowed = td_allowed_origin(peer, options) != NULL;

    if (origin && !is_allowed && (is_other_site || !names_host(origin, host))) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "web pages of the origin '%.*s' may not use this daemon; name it with "
                       "--allow-origin",
                       TD_QUOTED(td_text_of(origin)));
    }
    // Any site may link to the built-in page.
    if (!origin && is_other_site &&
        !(is_for_page && has_value(td_header(peer, "Sec-Fetch-Dest"), "document"))) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "a web page of another site may use this daemon only with CORS, and only if "
                       "--allow-origin names its origin");
    }
    // A browser reaches a Unix socket through a proxy.
    const bool checks_host = peer->is_tcp || is_same_origin || (origin && !is_allowed);
    if (!peer->http->needs_auth && checks_host && host && !td_is_fixed_host(host)) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "without --token-file, Host must be localhost or an IP address, so that "
                       "other web pages cannot use this daemon");
    }
    return TD_OK;
}

td_status td_identify_request(uint64_t *identity, const td_peer *peer, const td_token_file *tokens,
                              td_error *error)
{
    static const char scheme[] = "Bearer ";
    const char *value = td_header(peer, MHD_HTTP_HEADER_AUTHORIZATION);
    size_t number;

    if (tokens->count == 0) {
        *identity = peer->identity;
        return TD_OK;
    }
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "this daemon needs a token; send Authorization: Bearer TOKEN");
    }
    value += strlen(scheme);
    TD_TRY(td_token_find(&number, tokens, td_text_of(value + strspn(value, " ")), error));
    *identity = td_identity_of_token(number);
    return TD_OK;
}
