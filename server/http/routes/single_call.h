// A route that makes one call, and writes its result when it has finished.
#ifndef TD_SERVER_HTTP_ROUTES_SINGLE_CALL_H
#define TD_SERVER_HTTP_ROUTES_SINGLE_CALL_H

#include "server/http/request.h"

// The route's state is this, or starts with it.
typedef struct {
    td_call_spec spec;
    uint64_t started_at;     // by td_now_ms
    const td_result *result; // once the call has finished
    size_t written;          // of the result's items
} td_single_call;

// The route's `start` and `report`.
td_status td_single_call_start(td_http_request *request, td_error *error);
td_status td_single_call_report(td_http_request *request, td_call *call, td_error *error);

typedef void td_start_writer(td_buffer *out, const td_http_request *request);
typedef void td_item_writer(td_buffer *out, const td_http_request *request, size_t index);

// Writes the result's items as a list. With `write_start`, that list is the last field of an
// object, and the function writes all that comes before its first item.
td_written td_write_result_list(td_buffer *out, td_http_request *request,
                                td_start_writer *write_start, td_item_writer *write_item);

#endif
