// Counts what a request holds, and lets go of it when the request fails or ends.
#include "server/http/request.h"

#include "proto/core/alloc.h"
#include "server/deferred_free.h"

void td_http_count_received(td_http_request *request, uint64_t memory)
{
    request->server->http.receive_memory += memory - request->receive_memory;
    request->receive_memory = memory;
}

void td_http_count_unsent(td_http_request *request, uint64_t memory)
{
    request->server->http.send_memory += memory - request->send_memory;
    request->send_memory = memory;
}

void td_http_leave(td_http_request *request)
{
    if (request->has_left) {
        return;
    }
    request->has_left = true;
    TD_LIST_EACH (link, &request->caller.calls) {
        td_call *call = TD_CONTAINER_OF(link, td_call, in_caller);
        if (call->spec.job.finished) {
            td_call_end(call);
        }
    }
    td_caller_leave(&request->caller);
    td_http_count_unsent(request, 0);
    if (request->model) {
        td_engine_let_go(request->server->calls.engine, request->model);
    }
}

void td_http_release(td_http_request *request)
{
    if (--request->references > 0) {
        return;
    }
    request->server->http.open -= request->stage != TD_RECEIVING;
    td_http_count_received(request, 0);
    td_list_remove(&request->link);
    td_buffer_free(&request->body.bytes);
    td_buffer_free(&request->out);
    td_arena_free_later(&request->server->loop, &request->arena);
    td_free(request);
}

void td_http_fail(td_http_request *request, const td_error *error)
{
    if (request->error.status == TD_OK) {
        request->error = *error;
        request->server->calls.errors[error->status]++;
        td_http_leave(request);
    }
}
