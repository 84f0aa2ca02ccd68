// Swaps in the new tokens, and gives the engine a reload job for each model in turn.
#include "server/reload.h"

#include <sys/stat.h>

#include "server/http/request.h"
#include "server/log.h"

static void advance(td_reload *self);

static void note_failure(td_reload *self, const char *outcome, td_error *error)
{
    td_error_prefix(error, "reload failed, so %s", outcome);
    td_log_as(TD_LOG_ERROR, "%s", error->message);
    if (self->failure.status == TD_OK) {
        self->failure = *error;
    }
}

// ---- Tokens ----

static bool is_revoked(const td_token_file *tokens, uint64_t identity)
{
    for (size_t i = 0; i < tokens->count; i++) {
        if (td_identity_of_token(tokens->numbers[i]) == identity) {
            return false;
        }
    }
    return identity != TD_NO_IDENTITY;
}

static void end_revoked_access(td_server *server)
{
    td_error error;

    td_error_set(&error, TD_UNAUTHENTICATED, "the token is no longer in the daemon's token file");
    TD_LIST_EACH (link, &server->connections.all) {
        td_connection *connection = TD_CONTAINER_OF(link, td_connection, in_all);

        if (is_revoked(&server->token_file, connection->caller.identity)) {
            td_connection_refuse(connection, NULL, &error);
        }
    }
    TD_LIST_EACH (link, &server->http.requests) {
        td_http_request *request = TD_CONTAINER_OF(link, td_http_request, link);

        if (request->peer && is_revoked(&server->token_file, request->caller.identity)) {
            td_http_fail(request, &error);
            td_peer_wake(request->peer);
        }
    }
}

// A pipe was emptied by the first reading, and a second might wait for ever.
static void read_tokens(uv_work_t *work)
{
    td_reload *self = TD_CONTAINER_OF(work, td_reload, token_work);
    const char *path = self->server->options->token_file;
    struct stat facts;

    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        td_error_set(&self->token_error, TD_INVALID_ARGUMENT,
                     "token file: %s is not a regular file, so it cannot be read again", path);
    } else if (td_token_file_read(&self->tokens, path, &self->token_error) == TD_OK) {
        td_token_file_follow(&self->tokens, &self->server->token_file);
    }
}

static void on_tokens_read(uv_work_t *work, int status)
{
    td_reload *self = TD_CONTAINER_OF(work, td_reload, token_work);
    td_server *server = self->server;
    td_token_file unused = self->tokens;

    (void)status;
    if (self->token_error.status != TD_OK) {
        note_failure(self, "the old tokens stay", &self->token_error);
    } else {
        unused = server->token_file;
        server->token_file = self->tokens;
        end_revoked_access(server);
        td_log("reload: tokens in the token file: %zu", server->token_file.count);
    }
    td_token_file_free(&unused);
    self->token_part.is_running = false;
    advance(self);
}

static void begin_tokens(td_reload *self)
{
    self->tokens = (td_token_file){0};
    self->token_error.status = TD_OK;
    uv_queue_work(&self->server->loop, &self->token_work, read_tokens, on_tokens_read);
}

// ---- Models ----

static td_status note_names(td_reload *self, td_error *error)
{
    td_engine *engine = self->server->calls.engine;
    td_model_info model;
    size_t count = 0;

    while (td_engine_model(engine, count, &model)) {
        count++;
    }
    self->count = self->next = self->reloaded = 0;
    self->names = td_arena_alloc(&self->arena, count, sizeof *self->names);
    for (size_t i = 0; td_engine_model(engine, i, &model); i++) {
        const size_t size = strlen(model.name);
        const char *name = td_arena_string(&self->arena, (td_text){model.name, size});

        if (!name || !self->names) {
            return td_fail_memory(error);
        }
        self->names[self->count++] = (td_text){name, size};
    }
    return TD_OK;
}

static void reload_next_model(td_reload *self)
{
    td_error error;

    while (self->next < self->count) {
        td_call_spec spec = {.job = {.kind = TD_JOB_RELOAD, .model = self->names[self->next++]}};

        if (td_call_start(&self->server->calls, &self->caller, &spec, &error) == TD_OK) {
            return;
        }
        note_failure(self, "the old model stays", &error);
    }
    td_log("reload: models with new files: %zu of %zu", self->reloaded, self->count);
    td_arena_free(&self->arena);
    self->model_part.is_running = false;
}

static void on_model_reloaded(td_call *call)
{
    td_reload *self = TD_CONTAINER_OF(call->caller, td_reload, caller);
    td_job *job = &call->spec.job;

    if (job->error.status != TD_OK) {
        note_failure(self, "the old model stays", &job->error);
    }
    self->reloaded += job->result.count;
    td_call_end(call);
    reload_next_model(self);
    advance(self);
}

static void begin_models(td_reload *self)
{
    td_error error;

    if (note_names(self, &error) != TD_OK) {
        note_failure(self, "the old models stay", &error);
    }
    reload_next_model(self);
}

// ---- Both ----

static bool is_to_begin(td_reload_part *part)
{
    const bool begins = part->is_due && !part->is_running;

    if (begins) {
        *part = (td_reload_part){.is_running = true};
    }
    return begins;
}

static void advance(td_reload *self)
{
    if (self->server->phase != TD_SERVING) {
        return;
    }
    if (is_to_begin(&self->token_part)) {
        begin_tokens(self);
    }
    if (is_to_begin(&self->model_part)) {
        begin_models(self);
    }
    if (!self->token_part.is_running && !self->model_part.is_running) {
        td_log("reload: finished%s", self->failure.status == TD_OK ? "" : ", with errors");
        td_supervisor_reloaded(self->supervisor,
                               self->failure.status == TD_OK ? NULL : self->failure.message);
        self->failure.status = TD_OK;
    }
}

void td_reload_init(td_reload *reload, td_server *server, td_supervisor *supervisor)
{
    *reload = (td_reload){.server = server, .supervisor = supervisor};
    td_caller_init(&reload->caller, &server->calls, on_model_reloaded);
}

void td_reload_start(td_reload *reload)
{
    td_log("reloading on SIGHUP");
    td_supervisor_reloading(reload->supervisor);
    reload->token_part.is_due = reload->server->options->token_file != NULL;
    reload->model_part.is_due = true;
    advance(reload);
}

// The engine has its own copy of the name in an open job.
void td_reload_stop(td_reload *reload)
{
    td_caller_leave(&reload->caller);
    td_arena_free(&reload->arena);
}
