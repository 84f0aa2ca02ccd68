// Runs a request's jobs, as the same calls that RPC makes.
#include "server/http/calls.h"

#include "proto/wire/message.h"
#include "server/http/memory.h"
#include "server/http/write.h"

td_status td_http_hold_model(td_http_request *request, td_text name, td_error *error)
{
    td_engine *engine = request->server->calls.engine;
    td_served *model;

    if (td_engine_hold(&model, engine, name, request->task, error) != TD_OK) {
        request->lacks_model = true;
        return error->status;
    }
    request->model = model;
    return TD_OK;
}

static void release(void *request)
{
    td_http_release(request);
}

td_status td_http_start_call(td_http_request *request, td_call_spec spec, td_error *error)
{
    spec.job.held = request->model;
    spec.then = release;
    spec.context = request;
    TD_TRY(td_call_start(&request->server->calls, &request->caller, &spec, error));
    request->references++;
    return TD_OK;
}

td_status td_http_with_model(td_http_request *request, const td_call_spec *spec,
                             td_route_step *then, td_error *error)
{
    td_engine *engine = request->server->calls.engine;
    const td_text name = spec->job.model;
    const td_call_spec hold = {
        .job = {.kind = TD_JOB_HOLD, .model = name, .hold = request->task},
        .timeout_ms = spec->timeout_ms,
    };

    if (!td_engine_must_wait(engine, name) && td_http_hold_model(request, name, error) == TD_OK) {
        return then(request, error);
    }
    request->with_model = then;
    return td_http_start_call(request, hold, error);
}

static td_status take_model(td_http_request *request, td_call *call, td_error *error)
{
    td_job *job = &call->spec.job;
    td_route_step *then = request->with_model;

    request->lacks_model = job->error.status != TD_OK && call->stopped == TD_OK;
    if (job->error.status != TD_OK) {
        *error = job->error;
        return error->status;
    }
    request->model = job->result.model;
    request->with_model = NULL;
    job->result.model = NULL;
    td_call_end(call);
    return then(request, error);
}

static uint64_t result_memory(const td_call *call)
{
    const td_result *result = &call->spec.job.result;
    const size_t count = result->count + (result->prompt ? result->prompt->count : 0);
    const size_t for_a_token = sizeof *result->tokens + sizeof *result->logprobs +
                               sizeof *result->offsets + result->top_count * sizeof *result->top;

    return result->text.size + result->reasoning.size +
           count * (for_a_token + result->width * sizeof *result->vectors);
}

// A result that waits to be written is an unsent reply.
static td_status keep_result(td_http_request *request, const td_call *call, td_error *error)
{
    td_http_count_unsent(request, request->send_memory + result_memory(call));
    return td_http_limit_unsent(request, error);
}

void td_http_end_call(td_http_request *request, td_call *call)
{
    td_http_count_unsent(request, request->send_memory - result_memory(call));
    td_call_end(call);
}

td_status td_http_check_call(td_http_request *request, const td_call *call, td_error *error)
{
    const td_job *job = &call->spec.job;

    if (job->finished && job->error.status != TD_OK) {
        *error = job->error;
        return error->status;
    }
    return job->finished ? keep_result(request, call, error) : TD_OK;
}

void td_http_on_report(td_call *call)
{
    td_http_request *request = TD_CONTAINER_OF(call->caller, td_http_request, caller);
    td_error error;

    if ((request->with_model ? take_model : request->route->report)(request, call, &error)) {
        td_http_fail(request, &error);
    }
    td_peer_wake(request->peer);
}
