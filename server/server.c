// Starts the daemon, runs its loop and stops it.
#include "server/server.h"

#include <signal.h>
#include <stdlib.h>

#include "proto/core/alloc.h"
#include "server/busy_poll.h"
#include "server/call.h"
#include "server/config/token.h"
#include "server/engine_log.h"
#include "server/http/http.h"
#include "server/log.h"
#include "server/message_buffer.h"
#include "server/net/connection_set.h"
#include "server/net/listener.h"
#include "server/reload.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/reply.h"
#include "server/state.h"
#include "server/supervisor.h"
#include "server/timeout.h"

enum {
    LAST_REPLIES_MS = 1000, // for clients to read their last replies, once time is up
    ENGINE_MS = 10000,      // and then for the engine to end the calls that were cancelled
};

typedef struct {
    td_server server;
    td_supervisor supervisor;
    td_reload reload;
    td_listeners listeners; // for RPC
    uint64_t cancelled_at;

    uv_async_t wake;
    uv_prepare_t before_wait;
    uv_signal_t signals[3];
    td_busy_poll busy_poll;
    td_timeout stop_timeout;
    td_heartbeat heartbeat;
} driver;

// ---- Stopping ----

static void on_last_replies_over(uv_timer_t *timer)
{
    driver *self = TD_CONTAINER_OF(timer, driver, stop_timeout.timer);

    td_timeout_start(&self->stop_timeout, on_last_replies_over, td_now_ms() + LAST_REPLIES_MS);
    td_http_hang_up(&self->server.http);
    if (self->server.calls.count == 0) {
        td_connections_close(&self->server.connections);
    } else if (td_now_ms() - self->cancelled_at > ENGINE_MS) {
        // A thread is still inside a step, so the engine cannot be closed.
        td_log_as(TD_LOG_ERROR, "the engine does not answer; calls left open: %zu",
                  self->server.calls.count);
        td_log_close();
        _Exit(EXIT_FAILURE);
    }
}

static void stop_serving(driver *self, td_phase phase)
{
    if (self->server.phase == TD_SERVING) {
        td_supervisor_stopping(&self->supervisor);
        td_reload_stop(&self->reload);
        td_listeners_close(&self->listeners);
        td_listeners_close(&self->server.http.listeners);
    }
    self->server.phase = phase;
}

static void cancel_all(driver *self, td_status reason)
{
    if (self->server.phase != TD_CANCELLING) {
        stop_serving(self, TD_CANCELLING);
        self->cancelled_at = td_now_ms();
        td_calls_stop_all(&self->server.calls, reason);
        td_timeout_start(&self->stop_timeout, on_last_replies_over, td_now_ms() + LAST_REPLIES_MS);
    }
}

static void on_drain_over(uv_timer_t *timer)
{
    driver *self = TD_CONTAINER_OF(timer, driver, stop_timeout.timer);

    td_log_as(TD_LOG_WARNING, "time is up (drain_timeout_ms); calls to cancel: %zu",
              self->server.calls.count);
    cancel_all(self, TD_SHUTTING_DOWN);
}

static void on_signal(uv_signal_t *handle, int number)
{
    driver *self = handle->data;
    const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";

    if (number == SIGHUP) {
        if (self->server.phase == TD_SERVING) {
            td_reload_start(&self->reload);
        }
        return;
    }
    if (self->server.phase != TD_SERVING) {
        td_log("stopping now on %s; calls to cancel: %zu", name, self->server.calls.count);
        cancel_all(self, TD_SHUTTING_DOWN);
        return;
    }
    td_log("stopping on %s; calls to finish: %zu", name, self->server.calls.count);
    stop_serving(self, TD_DRAINING);
    td_timeout_start(&self->stop_timeout, on_drain_over,
                     td_now_ms() + self->server.options->limits.drain_timeout_ms);
}

// ---- Running ----

static void wake(void *context)
{
    uv_async_send(context);
}

static void on_wake(uv_async_t *handle)
{
    driver *self = TD_CONTAINER_OF(handle, driver, wake);

    if (td_engine_failure(self->server.calls.engine)) {
        cancel_all(self, TD_DEVICE_ERROR);
    }
    if (td_calls_collect(&self->server.calls)) {
        uv_async_send(handle);
    }
}

static bool is_drained(const driver *self)
{
    return self->server.phase != TD_SERVING && self->server.calls.count == 0 &&
           self->server.connections.held == 0 && self->server.http.open == 0;
}

// All that this turn of the loop has packed for a connection goes out in one write.
static void before_wait(uv_prepare_t *handle)
{
    driver *self = TD_CONTAINER_OF(handle, driver, before_wait);

    td_heartbeat_update(&self->heartbeat,
                        self->server.connections.count + self->server.http.peer_count > 0);
    td_http_flush(&self->server.http);
    if (is_drained(self)) {
        td_connections_finish(&self->server.connections);
    }
    td_connections_flush(&self->server.connections);
    if (is_drained(self) && self->server.connections.count == 0) {
        uv_stop(&self->server.loop);
    } else if (td_busy_poll_check(&self->busy_poll)) {
        on_wake(&self->wake);
        td_http_flush(&self->server.http);
        td_connections_flush(&self->server.connections);
    }
}

static void on_accept(td_listeners *listeners, int descriptor)
{
    td_connections_accept(&TD_CONTAINER_OF(listeners, driver, listeners)->server.connections,
                          descriptor);
}

// ---- Starting ----

static td_status check_libuv(int result, td_error *error)
{
    return result == 0 ? TD_OK
                       : td_fail(error, TD_INTERNAL, "cannot start the event loop: %s",
                                 uv_strerror(result));
}

static td_status start_handles(driver *self, td_error *error)
{
    static const int signals[TD_COUNT(self->signals)] = {SIGTERM, SIGINT, SIGHUP};
    uv_loop_t *loop = &self->server.loop;

    uv_timer_init(loop, &self->stop_timeout.timer);
    td_heartbeat_init(&self->heartbeat, loop);
    uv_prepare_init(loop, &self->before_wait);
    uv_prepare_start(&self->before_wait, before_wait);
    for (size_t i = 0; i < TD_COUNT(signals); i++) {
        TD_TRY(check_libuv(uv_signal_init(loop, &self->signals[i]), error));
        self->signals[i].data = self;
        TD_TRY(check_libuv(uv_signal_start(&self->signals[i], on_signal, signals[i]), error));
    }
    return check_libuv(uv_async_init(loop, &self->wake, on_wake), error);
}

static td_status open_engine(driver *self, td_error *error)
{
    const td_options *options = self->server.options;
    const td_engine_config config = {
        .models = options->models,
        .model_count = options->model_count,
        .model_settings = options->model_settings,
        .model_settings_count = options->model_settings_count,
        .load_folders = options->load_folders,
        .load_folder_count = options->load_folder_count,
        .model_folders = options->model_folders,
        .model_folder_count = options->model_folder_count,
        .max_models = options->limits.max_models,
        .kv_wait_ms = options->limits.kv_wait_ms,
        .devices = options->device,
        .dtype = options->dtype,
        .deterministic = options->deterministic,
        .kv_memory = options->kv_memory,
        .result_memory = options->limits.max_result_memory,
        .quantize = options->quantize,
        .max_context = (int)options->max_context,
        .chat_template = options->chat_template,
        .threads = (int)options->threads,
        .max_batch = (int)options->max_batch,
        .no_prefix_cache = !options->prefix_cache,
        .speculates = options->speculate,
        .step_tokens = (int)options->step_tokens,
        .tensors =
            {
                .memory = options->limits.max_tensor_memory,
                .client_memory = options->limits.max_connection_tensor_memory,
                .names = options->limits.max_tensors,
                .nodes = options->limits.max_graph_nodes,
                .metadata = options->limits.max_metadata_memory,
                .op_ms = options->limits.max_op_ms,
            },
        .conv_workspace = options->conv_workspace,
        .wake = wake,
        .wake_context = &self->wake,
        .announce = td_log_model_news,
    };
    td_engine *engine;

    TD_TRY(td_engine_open(&engine, &config, error));
    self->server.calls.engine = engine;
    td_log_engine(engine);
    for (size_t i = 0; i < options->model_folder_count; i++) {
        td_log("models in %s load on their first use", options->model_folders[i]);
    }
    return TD_OK;
}

// RPC sockets that were passed in take the place of the default one.
static td_status start_listening(driver *self, bool guarded, td_error *error)
{
    const td_options *options = self->server.options;
    td_passed_socket passed;

    for (size_t i = 0; td_passed_socket_at(&passed, &self->supervisor, i); i++) {
        TD_TRY(td_listeners_adopt(passed.is_http ? &self->server.http.listeners : &self->listeners,
                                  passed.descriptor, guarded, error));
    }
    for (size_t i = 0; i < options->address_count; i++) {
        if (td_list_is_empty(&self->listeners.all) || !options->address_is_default) {
            TD_TRY(td_listeners_add(&self->listeners, &options->addresses[i], guarded, error));
        }
    }
    for (size_t i = 0; i < options->http_address_count; i++) {
        TD_TRY(td_listeners_add(&self->server.http.listeners, &options->http_addresses[i], guarded,
                                error));
    }
    return td_http_start(&self->server.http, error);
}

// It listens before it loads, so that clients who come early wait in the sockets' queues.
static td_status start(driver *self, td_error *error)
{
    const td_options *options = self->server.options;
    const bool guarded = options->token_file != NULL;

    td_listeners_init(&self->listeners, &self->server.loop, on_accept, "");
    td_calls_init(&self->server.calls, &self->server.loop, &options->limits);
    td_connections_init(&self->server.connections, &self->server.calls, td_dispatch,
                        td_reply_to_call, guarded);
    td_http_init(&self->server.http, &self->server.calls, guarded);
    td_reload_init(&self->reload, &self->server, &self->supervisor);
    td_busy_poll_init(&self->busy_poll, &self->server.calls, options->poll_us);
    self->server.start_time = time(NULL);
    self->server.started_at = uv_now(&self->server.loop);
    TD_TRY(td_supervisor_open(&self->supervisor, &self->server.loop, error));
    self->server.zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (!self->server.zone) {
        return td_fail_memory(error);
    }
    if (guarded) {
        TD_TRY(td_token_file_read(&self->server.token_file, options->token_file, error));
    }
    TD_TRY(start_handles(self, error));
    TD_TRY(start_listening(self, guarded, error));
    return open_engine(self, error);
}

static td_status run(driver *self, td_error *error)
{
    uv_update_time(&self->server.loop);
    td_log("ready in %llu ms",
           (unsigned long long)(uv_now(&self->server.loop) - self->server.started_at));
    td_supervisor_ready(&self->supervisor, self->server.calls.engine);
    uv_run(&self->server.loop, UV_RUN_DEFAULT);

    const td_error *failure = td_engine_failure(self->server.calls.engine);
    return failure ? td_fail(error, TD_DEVICE_ERROR, "a device failed: %s", failure->message)
                   : TD_OK;
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle)) {
        uv_close(handle, NULL);
    }
}

static void close_server(driver *self)
{
    td_supervisor_close(&self->supervisor);
    td_listeners_close(&self->listeners);
    td_http_close(&self->server.http);
    if (self->server.calls.engine) {
        td_engine_close(self->server.calls.engine);
    }
    uv_walk(&self->server.loop, close_handle, NULL);
    uv_run(&self->server.loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->server.loop);
    td_spares_destroy(&self->server.connections.spares);
    msgpack_zone_free(self->server.zone);
    td_token_file_free(&self->server.token_file);
}

td_status td_serve(const td_options *options, td_error *error)
{
    driver *self = TD_NEW(driver, 1);
    if (!self) {
        return td_fail_memory(error);
    }
    self->server.options = options;

    td_status status = check_libuv(uv_loop_init(&self->server.loop), error);
    if (status == TD_OK) {
        status = start(self, error);
        if (status == TD_OK) {
            status = run(self, error);
        }
        close_server(self);
    }
    td_free(self);
    return status;
}
