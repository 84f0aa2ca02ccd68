// Chooses which request gives way.
#include "server/http/memory.h"

#include "server/log.h"

void td_http_refuse_body(td_http_request *request, const td_error *error)
{
    request->http_status = error->status == TD_TOO_LARGE ? MHD_HTTP_CONTENT_TOO_LARGE : 0;
    td_http_fail(request, error);
    td_buffer_free(&request->body.bytes);
    td_http_count_received(request, 0);
}

// A body that has arrived whole is in use until its request ends.
static uint64_t can_give_up(const td_http_request *request, bool sending)
{
    if (sending) {
        return request->send_memory;
    }
    return request->stage == TD_RECEIVING ? request->receive_memory : 0;
}

static td_http_request *largest_holder(td_http_request *request, bool sending)
{
    td_http_request *largest = request;

    TD_LIST_EACH (link, &request->server->http.requests) {
        td_http_request *other = TD_CONTAINER_OF(link, td_http_request, link);
        if (can_give_up(other, sending) > can_give_up(largest, sending)) {
            largest = other;
        }
    }
    return largest;
}

td_status td_http_limit_received(td_http_request *request, td_error *error)
{
    const uint64_t limit = request->server->calls.limits->max_receive_memory;

    while (request->server->http.receive_memory > limit) {
        td_http_request *largest = largest_holder(request, false);

        td_error_set(error, largest->receive_memory > limit ? TD_TOO_LARGE : TD_BUSY,
                     "reading this body takes %s; the limit for all is %s (max_receive_memory)",
                     td_bytes_text(largest->receive_memory).text, td_bytes_text(limit).text);
        if (largest == request) {
            return error->status;
        }
        td_http_refuse_body(largest, error);
    }
    return TD_OK;
}

td_status td_http_limit_unsent(td_http_request *request, td_error *error)
{
    const uint64_t limit = request->server->calls.limits->max_send_memory;

    while (request->server->http.send_memory > limit) {
        td_http_request *largest = largest_holder(request, true);

        td_error_set(error, largest->send_memory > limit ? TD_TOO_LARGE : TD_BUSY,
                     "the results hold %s; the limit for all is %s (max_send_memory)",
                     td_bytes_text(largest->send_memory).text, td_bytes_text(limit).text);
        if (largest == request) {
            return error->status;
        }
        td_log_as(TD_LOG_WARNING, "refused %s: %s", largest->peer->name.text, error->message);
        td_http_fail(largest, error);
        td_peer_wake(largest->peer);
    }
    return TD_OK;
}
