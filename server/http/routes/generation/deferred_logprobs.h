// Lets a writer make all of a reply at once but its lists of log-probabilities, which can take
// hundreds of megabytes. Those are filled in afterwards, a part at a time.
#ifndef TD_SERVER_HTTP_ROUTES_DEFERRED_LOGPROBS_H
#define TD_SERVER_HTTP_ROUTES_DEFERRED_LOGPROBS_H

#include "server/http/request.h"

// A stream's last delta, the ends of its text, its part and its item, and the whole response.
#define TD_MOST_DEFERRED_LISTS 5

typedef struct {
    size_t place; // in the buffer that the reply was made in, just after the list's bracket
    size_t next_token;
    size_t end_token;
} td_deferred_list;

// It starts zeroed.
typedef struct {
    td_deferred_list lists[TD_MOST_DEFERRED_LISTS];
    size_t count;
    size_t written; // of the lists
    td_text rest;   // what follows the place of the list that is being written
} td_deferred_logprobs;

// The entries of the tokens [first, end) belong at the end of `out`.
void td_defer_logprobs(td_deferred_logprobs *self, const td_buffer *out, size_t first, size_t end);

// Call it once the reply has been made in `out`, and again with each later part, until it returns
// true. The job must not end before.
bool td_write_deferred(td_buffer *out, td_deferred_logprobs *self, td_http_request *request,
                       const td_job *job);

#endif
