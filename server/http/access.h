// Who may make a request, judged from its headers.
#ifndef TD_SERVER_HTTP_ACCESS_H
#define TD_SERVER_HTTP_ACCESS_H

#include "server/config/token.h"
#include "server/http/peer.h"

const char *td_header(const td_peer *peer, const char *name); // NULL if it is absent

// Whether a Host header is localhost or an IP address. Any other name could be a stranger's, made
// to resolve to this machine. A browser then takes the stranger's page and the daemon for one
// origin.
bool td_is_fixed_host(const char *host);

// Fails for a request that a web page made through a browser.
td_status td_check_not_from_page(const td_peer *peer, td_error *error);

// The request's user: that of its bearer token where the daemon has tokens, and else the peer's.
td_status td_identify_request(uint64_t *identity, const td_peer *peer, const td_token_file *tokens,
                              td_error *error);

#endif
