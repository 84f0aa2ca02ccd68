// The fields that constrain a reply. Each function sets the request's job. On any thread.
#ifndef TD_SERVER_HTTP_ROUTES_OUTPUT_FORMAT_H
#define TD_SERVER_HTTP_ROUTES_OUTPUT_FORMAT_H

#include "server/http/request.h"

// Each value may be absent. vLLM's field is read first.
td_status td_read_response_format(td_http_request *request, const msgpack_object *value,
                                  td_error *error);
td_status td_read_text_format(td_http_request *request, const msgpack_object *value,
                              td_error *error); // `text.format` of /v1/responses
td_status td_read_structured_outputs(td_http_request *request, const msgpack_object *value,
                                     td_error *error); // vLLM's

#endif
