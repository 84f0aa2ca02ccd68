// Hands the library what a route writes, as fast as the client reads it. On the loop's thread.
#ifndef TD_SERVER_HTTP_RESPONSE_H
#define TD_SERVER_HTTP_RESPONSE_H

#include "server/http/request.h"

// Queues the response, or parks the peer if it has no first bytes yet. The headers wait for those,
// so that a request which fails before its first token gets the right status.
enum MHD_Result td_http_respond(td_http_request *request);

// For a request that could not be allocated.
enum MHD_Result td_http_respond_without_memory(td_peer *peer);

#endif
