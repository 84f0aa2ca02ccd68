// The fields of a request to /v1/completions.
#ifndef TD_SERVER_HTTP_ROUTES_COMPLETION_PARAMS_H
#define TD_SERVER_HTTP_ROUTES_COMPLETION_PARAMS_H

#include "server/http/request.h"

// Fills the request's td_completion. On any thread.
td_status td_read_completion(td_http_request *request, const msgpack_object *body, td_error *error);

#endif
