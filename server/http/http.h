// The HTTP side of the daemon: libmicrohttpd, run from the loop. All on the loop's thread.
#ifndef TD_SERVER_HTTP_H
#define TD_SERVER_HTTP_H

#include "server/http/state.h"

void td_http_init(td_http *http, td_calls *calls, bool needs_auth);

// Starts to serve, if any listener has been added.
td_status td_http_start(td_http *http, td_error *error);

// Reads and writes what can be. Call it before the loop waits.
void td_http_flush(td_http *http);

// Closes each connection that does not wait for the engine.
void td_http_hang_up(td_http *http);

// No request may be open.
void td_http_close(td_http *http);

#endif
