// Holds all requests to max_receive_memory and max_send_memory. As over RPC, the one that holds the
// most gives way, so that clients who stall cannot shut out the rest. On the loop's thread.
#ifndef TD_SERVER_HTTP_MEMORY_H
#define TD_SERVER_HTTP_MEMORY_H

#include "server/http/request.h"

// These fail other requests until the total fits, or else fail because this one holds the most.
td_status td_http_limit_received(td_http_request *request, td_error *error);
td_status td_http_limit_unsent(td_http_request *request, td_error *error);

// Fails a request whose body is still arriving, and frees what has come.
void td_http_refuse_body(td_http_request *request, const td_error *error);

#endif
