// Starts the call, keeps its result, and writes that one item at a time.
#include "server/http/routes/single_call.h"

#include "server/http/calls.h"

static td_status start_call(td_http_request *request, td_error *error)
{
    td_single_call *self = request->state;

    self->spec.waited_ms = td_now_ms() - self->started_at;
    return td_http_start_call(request, self->spec, error);
}

td_status td_single_call_start(td_http_request *request, td_error *error)
{
    td_single_call *self = request->state;

    self->started_at = td_now_ms();
    return td_http_with_model(request, &self->spec, start_call, error);
}

td_status td_single_call_report(td_http_request *request, td_call *call, td_error *error)
{
    td_single_call *self = request->state;

    self->result = &call->spec.job.result;
    return td_http_check_call(request, call, error);
}

td_written td_write_result_list(td_buffer *out, td_http_request *request,
                                td_start_writer *write_start, td_item_writer *write_item)
{
    td_single_call *self = request->state;

    if (!self->result) {
        return TD_WROTE_NOTHING;
    }
    if (self->written > 0) {
        td_write(out, ",");
    } else if (write_start) {
        write_start(out, request);
    } else {
        td_write(out, "[");
    }
    if (self->written < self->result->count) {
        write_item(out, request, self->written++);
    }
    if (self->written < self->result->count) {
        return TD_WROTE_PART;
    }
    td_write(out, write_start ? "]}\n" : "]\n");
    return TD_WROTE_ALL;
}
