// Takes in a new connection, and hands it to libmicrohttpd once its first byte shows that it may be
// HTTP. The library would wait for the end of a line, which a client of another protocol never
// sends.
#ifndef TD_SERVER_HTTP_ACCEPT_H
#define TD_SERVER_HTTP_ACCEPT_H

#include "server/http/state.h"

// Takes over a connected, non-blocking socket.
void td_http_accept(td_http *http, int descriptor);

// Closes the connections that the library has not been given.
void td_http_close_unclaimed(td_http *http);

#endif
