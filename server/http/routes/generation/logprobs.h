// Tokens and their log-probabilities, as JSON.
#ifndef TD_SERVER_HTTP_ROUTES_LOGPROBS_H
#define TD_SERVER_HTTP_ROUTES_LOGPROBS_H

#include "server/http/request.h"

// A string that no other token has, even if this one is no whole text.
void td_write_spelling(td_buffer *out, const td_served *model, int32_t id);

// Adds a token of the reply to the list that the chat routes give, unless they leave it out.
void td_write_chat_logprob(td_buffer *out, const td_http_request *request, const td_job *job,
                           size_t index);

#endif
