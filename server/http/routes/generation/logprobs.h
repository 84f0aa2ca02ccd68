// Tokens and their log-probabilities, as JSON.
#ifndef TD_SERVER_HTTP_ROUTES_LOGPROBS_H
#define TD_SERVER_HTTP_ROUTES_LOGPROBS_H

#include "server/http/request.h"

// A string that no other token has, even if this one is no whole text.
void td_write_spelling(td_buffer *out, const td_served *model, int32_t id);

// The list that the chat routes give, for the reply's tokens from `first` up to `end`.
void td_write_chat_logprobs(td_buffer *out, const td_http_request *request, const td_job *job,
                            size_t first, size_t end);

#endif
