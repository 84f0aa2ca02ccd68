// Writes the engine's list of models in OpenAI's form.
#include "server/http/routes/models.h"

#include "proto/wire/message.h"
#include "server/http/calls.h"
#include "server/http/write.h"

typedef struct {
    const td_result *list; // NULL until its call has finished
    td_listed_model one;   // the model that was asked for, once it has a name
} listing;

// `root` and `max_model_len` are where vLLM's clients look.
static void write_model(td_buffer *out, const td_server *server, const td_listed_model *model)
{
    td_write(out, "{\"id\":");
    td_write_string(out, td_text_of(model->name));
    td_write_format(out,
                    ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"tensord\",\"root\":",
                    (long long)server->start_time);
    td_write_string(out, td_text_of(model->source));
    td_write_format(out, ",\"max_model_len\":%d,\"loaded\":%s,\"tasks\":[", model->context,
                    model->is_loaded ? "true" : "false");
    for (size_t task = 0; task < TD_COUNT(td_task_names); task++) {
        if (model->tasks >> task & 1) {
            td_write_comma(out);
            td_write_string(out, td_text_of(td_task_names[task]));
        }
    }
    td_write(out, "]}");
}

// ---- All models ----

static td_status start_listing(td_http_request *request, td_error *error)
{
    request->state = td_arena_alloc(&request->arena, 1, sizeof(listing));
    return request->state
               ? td_http_start_call(request, (td_call_spec){.job.kind = TD_JOB_LIST}, error)
               : td_fail_memory(error);
}

static td_status take_list(td_http_request *request, td_call *call, td_error *error)
{
    listing *self = request->state;

    self->list = &call->spec.job.result;
    return td_http_check_call(request, call, error);
}

static td_written write_models(td_buffer *out, td_http_request *request)
{
    const td_result *list = ((const listing *)request->state)->list;

    if (!list) {
        return TD_WROTE_NOTHING;
    }
    td_write(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < list->count; i++) {
        if (list->models[i].context > 0) {
            td_write_comma(out);
            write_model(out, request->server, &list->models[i]);
        }
    }
    td_write(out, "]}\n");
    return TD_WROTE_ALL;
}

const td_route td_models_route = {
    "GET", "/v1/models", .start = start_listing, .report = take_list, .write = write_models,
};

// ---- One model ----

// What is not waiting in a folder is found as a call would find it, or refused as a call would be.
static td_status choose_one(td_http_request *request, td_call *call, td_error *error)
{
    listing *self = request->state;

    TD_TRY(take_list(request, call, error));
    for (size_t i = 0; i < self->list->count; i++) {
        const td_listed_model *model = &self->list->models[i];

        if (!model->is_loaded && (td_text_equals(request->model_name, model->name) ||
                                  td_text_equals(request->model_name, model->source))) {
            self->one = *model;
            return TD_OK;
        }
    }
    TD_TRY(td_http_hold_model(request, request->model_name, error));

    const td_model_info model = td_served_info(request->model);
    self->one = (td_listed_model){model.name,  model.source,  model.architecture,
                                  model.tasks, model.context, .is_loaded = true};
    return TD_OK;
}

static td_written write_one(td_buffer *out, td_http_request *request)
{
    const listing *self = request->state;

    if (!self->one.name) {
        return TD_WROTE_NOTHING;
    }
    write_model(out, request->server, &self->one);
    td_write(out, "\n");
    return TD_WROTE_ALL;
}

const td_route td_one_model_route = {
    "GET",
    "/v1/models/",
    .task = TD_TASK_TOKENIZE,
    .start = start_listing,
    .report = choose_one,
    .write = write_one,
};
