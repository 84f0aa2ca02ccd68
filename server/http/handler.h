// libmicrohttpd's callbacks, which take a request from its headers to its end. All on the loop's
// thread.
#ifndef TD_SERVER_HTTP_HANDLER_H
#define TD_SERVER_HTTP_HANDLER_H

#include <microhttpd.h>

// The library calls this once for the headers, once for each piece of the body, and from then on
// until it has been given a response.
enum MHD_Result td_http_on_request(void *unused, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *piece, size_t *piece_size, void **context);

// For MHD_OPTION_NOTIFY_COMPLETED.
void td_http_on_request_end(void *unused, struct MHD_Connection *connection, void **context,
                            enum MHD_RequestTerminationCode reason);

#endif
