// Rewrites what /v1/responses takes in the form of chat completions, which the engine reads.
#ifndef TD_SERVER_HTTP_ROUTES_RESPONSE_INPUT_H
#define TD_SERVER_HTTP_ROUTES_RESPONSE_INPUT_H

#include "server/http/request.h"

// The values of the body's fields, of which any but `input` may be absent.
typedef struct {
    td_text instructions;
    msgpack_object input;
    msgpack_object tools;
    msgpack_object tool_choice;
} td_response_input;

// Sets the messages, the tools and the tool choice, in the request's arena. On any thread.
td_status td_read_response_input(td_conversation *conversation, td_http_request *request,
                                 const td_response_input *given, td_error *error);

#endif
