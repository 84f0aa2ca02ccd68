// Writes the reply to /v1/responses, as one object or as events.
#ifndef TD_SERVER_HTTP_ROUTES_RESPONSE_OUTPUT_H
#define TD_SERVER_HTTP_ROUTES_RESPONSE_OUTPUT_H

#include "server/http/routes/generation/deferred_logprobs.h"
#include "server/http/routes/generation/generation.h"

// The route's state.
typedef struct {
    td_generation generation;
    td_text repeated; // the request's fields that a response repeats, as JSON, each after a comma

    // The first message ends where the first call was seen. Any text after that is a second one.
    bool has_seen_call;
    size_t first_message_size;
    size_t first_message_tokens;

    // How far a stream has come.
    size_t events;
    size_t item;
    bool is_item_open;
    size_t item_sent; // bytes
    size_t logprobs_sent;

    td_deferred_logprobs deferred; // once the job has finished
} td_response;

td_written td_write_response(td_buffer *out, td_http_request *request);

void td_write_response_failure(td_buffer *out, const td_http_request *request, td_text field);

#endif
