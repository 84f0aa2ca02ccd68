// Who may make a request, judged from its headers.
#ifndef TD_SERVER_HTTP_ACCESS_H
#define TD_SERVER_HTTP_ACCESS_H

#include "server/config/options.h"
#include "server/config/token.h"
#include "server/http/peer.h"

const char *td_header(const td_peer *peer, const char *name); // NULL if it is absent

// Whether a Host header is localhost or an IP address. Any other name could be a stranger's, made
// to resolve to this machine. A browser then takes the stranger's page and the daemon for one
// origin.
bool td_is_fixed_host(const char *host);

// Fails for a request that a web page made through a browser, unless that is the built-in page, or
// --allow-origin names it. `is_for_page` says that it asks for a file of the built-in page.
td_status td_check_origin(const td_peer *peer, const td_options *options, bool is_for_page,
                          td_error *error);

// The value of Access-Control-Allow-Origin, or NULL if --allow-origin does not name the request's.
const char *td_allowed_origin(const td_peer *peer, const td_options *options);

// Whether a browser asks, for such an origin, if it may send the real request.
bool td_is_preflight(const td_peer *peer, const char *method, const td_options *options);

// The request's user: that of its bearer token where the daemon has tokens, and else the peer's.
td_status td_identify_request(uint64_t *identity, const td_peer *peer, const td_token_file *tokens,
                              td_error *error);

#endif
