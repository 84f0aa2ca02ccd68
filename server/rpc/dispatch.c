// Takes a whole message to its method. One with many values is read on libuv's thread pool.
#include "server/rpc/dispatch.h"

#include "proto/core/alloc.h"
#include "proto/wire/message.h"
#include "server/deferred_free.h"
#include "server/net/receive.h"
#include "server/net/send.h"
#include "server/params/signature.h"
#include "server/rpc/awaited_model.h"
#include "server/rpc/methods.h"
#include "server/rpc/reply.h"

enum {
    MANY_VALUES = 16 << 10 // about a quarter of a millisecond
};

// A message, with all that reading it has found.
typedef struct {
    td_request request;
    td_message message;
    const td_method *method;
    const msgpack_object *arguments; // a map, or NULL
    bool is_message;                 // it has the form of one
    td_status status;
    td_error error;
} parsed;

// ---- Reading: on any thread, as it changes nothing but the result and the zone ----

static td_status find_arguments(const msgpack_object **map, const msgpack_object *params,
                                td_error *error)
{
    const bool is_list = params->type == MSGPACK_OBJECT_ARRAY;
    const size_t count = is_list ? params->via.array.size : 0;
    const msgpack_object *first = count > 0 ? params->via.array.ptr : params;

    // Even a map in the wrong place says which names the call would have written.
    *map = first->type == MSGPACK_OBJECT_MAP ? first : NULL;
    if (!is_list || count > 1 || (count == 1 && !*map && first->type != MSGPACK_OBJECT_NIL)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "arguments go by name, in one map inside a list: [{name: value}], or []");
    }
    return TD_OK;
}

static td_status read_arguments(parsed *self)
{
    td_request *request = &self->request;
    const td_method *method = self->method;
    const td_reading reading = {
        .arena = &request->spec.arena,
        .regions = &request->connection->regions,
        .max_rank = (int)request->server->options->limits.max_rank,
    };

    TD_TRY(find_arguments(&self->arguments, &self->message.params, &self->error));
    TD_TRY(td_params_read(request, &reading, &method->signature, self->arguments, &self->error));
    request->spec.job.kind = method->job;
    return method->fill_job ? method->fill_job(request, &self->error) : TD_OK;
}

static td_status read_call(parsed *self)
{
    const td_method *method = td_method_named(self->message.method);

    if (!td_connection_is_authenticated(self->request.connection) &&
        !(method && method->before_auth)) {
        return td_fail(&self->error, TD_UNAUTHENTICATED,
                       "this daemon needs a token; call auth first, or set TENSORD_TOKEN_FILE");
    }
    if (!method) {
        return td_fail(&self->error, TD_NOT_FOUND, "unknown method '%.*s'; describe lists them",
                       TD_QUOTED(self->message.method));
    }
    self->method = method;
    return read_arguments(self) == TD_OK ? TD_OK
                                         : td_error_prefix(&self->error, "%s", method->name);
}

static void parse(parsed *self, msgpack_zone *zone)
{
    const td_message_buffer *bytes = &self->request.spec.message;

    self->status = td_message_read(&self->message, zone, bytes->data, bytes->size, &self->error);
    self->is_message = self->status == TD_OK;
    self->request.spec.id = self->message.id;
    if (self->is_message && self->message.kind != TD_RESPONSE) {
        self->status = read_call(self);
    }
}

// ---- Acting: on the loop ----

// Takes the names from the message itself, since its arguments may be what was wrong.
static bool mark_written_names(parsed *self)
{
    const msgpack_object *value = td_value_at(self->arguments, self->method->writes);
    const bool is_list = value && value->type == MSGPACK_OBJECT_ARRAY;
    const msgpack_object *items = is_list ? value->via.array.ptr : value;
    const size_t count = is_list ? value->via.array.size : 1;
    td_text *names = count <= TD_MAX_ENDS ? TD_NEW(td_text, count) : NULL;
    const td_name_kind kind =
        self->method->job == TD_JOB_GRAPH_DEFINE ? TD_GRAPH_NAMES : TD_TENSOR_NAMES;
    size_t found = 0;

    if (!names) {
        return false;
    }
    for (size_t i = 0; value && i < count; i++) {
        found += td_value_text(&names[found], &items[i]) && names[found].size <= TD_MAX_NAME_BYTES;
    }
    const bool marked = found == 0 || td_engine_refuse(self->request.server->calls.engine,
                                                       self->request.connection->caller.id, kind,
                                                       (td_texts){names, found}, &self->error);
    td_free(names);
    return marked;
}

// If the names that the call would have written cannot be marked, the calls after it must not run.
static void fail_request(parsed *self)
{
    td_connection *connection = self->request.connection;
    const bool writes = self->method && self->method->writes;
    const bool is_unread = !self->is_message && self->status == TD_OUT_OF_MEMORY;

    if (is_unread || (writes && !mark_written_names(self))) {
        td_connection_refuse(connection, &self->message.id, &self->error);
    } else {
        td_reply_with_error(connection, self->message.id, &self->error);
    }
}

static td_status start_job(td_request *request, td_error *error)
{
    TD_TRY(td_check_takes_calls(request->server, error));
    return td_call_start(&request->server->calls, &request->connection->caller, &request->spec,
                         error);
}

static void answer(const td_request *request, const td_method *method)
{
    td_connection *connection = request->connection;
    td_buffer *out = td_connection_output(connection);
    const size_t start = out->size;
    td_error error;

    td_pack_response(out, request->spec.id);
    if (method->answer(out, request, &error) == TD_OK) {
        td_connection_commit(connection);
        return;
    }
    td_buffer_truncate(out, start);
    if (method->before_auth) { // each guess at the token costs a connection
        td_connection_refuse(connection, &request->spec.id, &error);
    } else {
        td_reply_with_error(connection, request->spec.id, &error);
    }
}

static void take_request(parsed *self)
{
    if (self->status == TD_OK && self->method->answer) {
        answer(&self->request, self->method);
    } else if (self->status != TD_OK || start_job(&self->request, &self->error) != TD_OK) {
        fail_request(self);
    }
}

// A notification has nobody to answer, so one that is unknown or wrong is ignored.
static void take_notification(parsed *self)
{
    td_buffer unsent = {0};

    if (self->status == TD_OK && self->method->as_notification) {
        self->method->answer(&unsent, &self->request, &self->error);
        td_buffer_free(&unsent);
    }
}

static void act(parsed *self)
{
    if (self->message.kind == TD_NOTIFICATION) {
        take_notification(self);
    } else if (!self->is_message && !self->message.has_id) {
        td_connection_refuse(self->request.connection, NULL, &self->error);
    } else if (self->message.kind == TD_REQUEST) {
        take_request(self);
    }
}

static void begin(parsed *self, td_connection *connection, td_received_message *received)
{
    *self = (parsed){0};
    self->request.server = TD_CONTAINER_OF(connection->set, td_server, connections);
    self->request.connection = connection;
    self->request.spec.message = received->bytes;
    self->request.descriptor = received->descriptor;
    *received = (td_received_message){.descriptor = -1};
}

// A call that started has taken the message and the arena.
static void end(parsed *self)
{
    uv_loop_t *loop = &self->request.server->loop;

    td_message_buffer_free(&self->request.spec.message);
    td_arena_free_later(loop, &self->request.spec.arena);
    td_close_later(loop, self->request.descriptor);
}

// With no data unless the call must wait for a model, and all after it on the connection too.
static td_text awaited_model(const parsed *self)
{
    const td_server *server = self->request.server;
    const td_job *job = &self->request.spec.job;
    const bool may_wait = server->options->model_folder_count > 0 && server->phase == TD_SERVING &&
                          self->request.connection->state == TD_CONNECTION_OPEN &&
                          self->status == TD_OK && self->message.kind == TD_REQUEST &&
                          td_runs_in_order(job);

    return may_wait ? td_awaited_model(server->calls.engine, job) : (td_text){0};
}

// ---- While the connection is held ----

typedef struct {
    uv_work_t work;
    parsed parsed;
    msgpack_zone *zone;
    td_caller waiter; // for a model
    uint64_t waits_since;
} parsing;

static void parse_off_the_loop(uv_work_t *work)
{
    parsing *task = TD_CONTAINER_OF(work, parsing, work);

    parse(&task->parsed, task->zone);
}

static void free_zone(void *zone, size_t size)
{
    (void)size;
    msgpack_zone_free(zone);
}

static void act_and_resume(parsing *task)
{
    td_connection *connection = task->parsed.request.connection;

    if (connection->state == TD_CONNECTION_OPEN) {
        act(&task->parsed);
    }
    end(&task->parsed);
    td_release_later(task->work.loop, free_zone, task->zone, 0);
    td_free(task);
    td_connection_resume(connection);
}

// The model is held until the call has been submitted.
static void on_model_ready(td_call *call)
{
    parsing *task = TD_CONTAINER_OF(call->caller, parsing, waiter);
    const td_job *hold = &call->spec.job;

    task->parsed.request.connection->model_wait = NULL;
    task->parsed.error = hold->error;
    task->parsed.status = hold->error.status;
    task->parsed.request.spec.waited_ms = td_now_ms() - task->waits_since;
    td_caller_leave(&task->waiter);
    act_and_resume(task);
    td_call_end(call);
}

static td_status await_model(parsing *task, td_text name, td_error *error)
{
    td_connection *connection = task->parsed.request.connection;
    td_calls *calls = connection->set->calls;
    td_call_spec spec = {
        .job = {.kind = TD_JOB_HOLD, .model = name, .hold = TD_TASK_TOKENIZE},
        .timeout_ms = task->parsed.request.spec.timeout_ms,
    };

    task->waits_since = td_now_ms();
    td_caller_init(&task->waiter, calls, on_model_ready);
    if (td_call_start(calls, &task->waiter, &spec, error) != TD_OK) {
        td_caller_leave(&task->waiter);
        return error->status;
    }
    connection->model_wait = td_caller_find(&task->waiter, spec.id);
    td_connection_changed(connection);
    return TD_OK;
}

static void on_parsed(uv_work_t *work, int status)
{
    parsing *task = TD_CONTAINER_OF(work, parsing, work);
    parsed *self = &task->parsed;
    const td_text awaited = awaited_model(self);

    (void)status;
    if (awaited.data) {
        self->status = await_model(task, awaited, &self->error);
    }
    if (!awaited.data || self->status != TD_OK) {
        act_and_resume(task);
    }
}

static bool start_parsing(td_connection *connection, td_received_message *received)
{
    parsing *task = TD_NEW(parsing, 1);

    if (!task || !(task->zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE))) {
        td_free(task);
        return false;
    }
    td_connection_hold(connection, received);
    begin(&task->parsed, connection, received);
    uv_queue_work(connection->poll.loop, &task->work, parse_off_the_loop, on_parsed);
    return true;
}

// A message that waits needs a zone of its own, so it is read again.
static bool put_off(parsed *self)
{
    td_request *request = &self->request;
    td_received_message received = {request->spec.message, .descriptor = request->descriptor};

    if (!start_parsing(request->connection, &received)) {
        self->status = td_fail_memory(&self->error);
        return false;
    }
    request->spec.message = received.bytes;
    request->descriptor = received.descriptor;
    return true;
}

void td_dispatch(td_connection *connection, td_received_message *received)
{
    parsed self;

    if (received->values >= MANY_VALUES && start_parsing(connection, received)) {
        return;
    }
    begin(&self, connection, received);
    parse(&self, self.request.server->zone);
    if (!awaited_model(&self).data || !put_off(&self)) {
        act(&self);
    }
    end(&self);
    msgpack_zone_clear(self.request.server->zone);
}
