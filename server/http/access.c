// A page from any site can make a browser send requests to a loopback port. They are told by what
// the browser adds and the page cannot remove: Origin, Sec-Fetch-Site, and the name in Host.
#include "server/http/access.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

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

td_status td_check_not_from_page(const td_peer *peer, td_error *error)
{
    const char *site = td_header(peer, "Sec-Fetch-Site"); // "none" for an address that was typed
    const char *host = td_header(peer, MHD_HTTP_HEADER_HOST);

    if (td_header(peer, MHD_HTTP_HEADER_ORIGIN) || (site && strcmp(site, "none") != 0)) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "web pages may not use this daemon; the request has an Origin or a "
                       "Sec-Fetch-Site header");
    }
    if (!peer->http->needs_auth && peer->is_tcp && host && !td_is_fixed_host(host)) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "without --token-file, Host must be localhost or an IP address, so that web "
                       "pages cannot use this daemon");
    }
    return TD_OK;
}

td_status td_identify_request(uint64_t *identity, const td_peer *peer, const td_token_file *tokens,
                              td_error *error)
{
    static const char scheme[] = "Bearer ";
    const char *value = td_header(peer, MHD_HTTP_HEADER_AUTHORIZATION);
    size_t index;

    if (tokens->count == 0) {
        *identity = peer->identity;
        return TD_OK;
    }
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0) {
        return td_fail(error, TD_UNAUTHENTICATED,
                       "this daemon needs a token; send Authorization: Bearer TOKEN");
    }
    value += strlen(scheme);
    TD_TRY(td_token_find(&index, tokens, td_text_of(value + strspn(value, " ")), error));
    *identity = td_identity_of_token(index);
    return TD_OK;
}
