// An error as OpenAI's clients expect it.
#ifndef TD_SERVER_HTTP_FAILURE_H
#define TD_SERVER_HTTP_FAILURE_H

#include "proto/wire/pack.h"
#include "server/call.h"

unsigned td_http_status_of(td_status status);

// `field` is the one at fault, or has no data.
void td_write_failure(td_buffer *out, const td_error *error, td_text field);
void td_write_error_fields(td_buffer *out, const td_error *error, td_text field); // but its type

// Logs the error and sends it as a whole response, past the library. It leaves the socket open.
void td_send_http_refusal(td_calls *calls, int descriptor, const td_error *error);

#endif
