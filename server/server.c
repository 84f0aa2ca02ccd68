// Starts the daemon, runs its loop and stops it.
#include "server/server.h"

#include <signal.h>
#include <stdlib.h>

#include "proto/core/alloc.h"
#include "server/log.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/info.h"
#include "server/rpc/reply.h"

enum {
    FAREWELL_MS = 1000, // for clients to read their last replies, once time is up
    ENGINE_MS = 10000,  // and then for the engine to end the calls that were cancelled
};

// ---- Stopping ----

static void on_farewell_over(uv_timer_t *timer)
{
    td_server *server = TD_CONTAINER_OF(timer, td_server, stop_timeout.timer);

    td_timeout_start(&server->stop_timeout, on_farewell_over, td_now_ms() + FAREWELL_MS);
    td_http_hang_up(&server->http);
    if (server->calls.count == 0) {
        td_connections_close(&server->connections);
    } else if (td_now_ms() - server->cancelled_at > ENGINE_MS) {
        // A thread is still inside a step, so the engine cannot be closed.
        td_log_as(TD_LOG_ERROR, "the engine does not answer; calls left open: %zu",
                  server->calls.count);
        td_log_close();
        _Exit(EXIT_FAILURE);
    }
}

static void stop_serving(td_server *server, td_phase phase)
{
    if (server->phase == TD_SERVING) {
        td_supervisor_stopping(&server->supervisor);
        td_listeners_close(&server->listeners);
        td_listeners_close(&server->http.listeners);
    }
    server->phase = phase;
}

static void cancel_all(td_server *server, td_status reason)
{
    if (server->phase != TD_CANCELLING) {
        stop_serving(server, TD_CANCELLING);
        server->cancelled_at = td_now_ms();
        td_calls_stop_all(&server->calls, reason);
        td_timeout_start(&server->stop_timeout, on_farewell_over, td_now_ms() + FAREWELL_MS);
    }
}

static void on_drain_over(uv_timer_t *timer)
{
    td_server *server = TD_CONTAINER_OF(timer, td_server, stop_timeout.timer);

    td_log_as(TD_LOG_WARNING, "time is up (drain_timeout_ms); calls to cancel: %zu",
              server->calls.count);
    cancel_all(server, TD_SHUTTING_DOWN);
}

static void on_signal(uv_signal_t *handle, int number)
{
    td_server *server = handle->data;
    const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";

    if (number == SIGHUP) {
        td_log("SIGHUP is ignored; a restart reads the settings again");
        return;
    }
    if (server->phase != TD_SERVING) {
        td_log("stopping now on %s; calls to cancel: %zu", name, server->calls.count);
        cancel_all(server, TD_SHUTTING_DOWN);
        return;
    }
    td_log("stopping on %s; calls to finish: %zu", name, server->calls.count);
    stop_serving(server, TD_DRAINING);
    td_timeout_start(&server->stop_timeout, on_drain_over,
                     td_now_ms() + server->options->limits.drain_timeout_ms);
}

// ---- Running ----

static void wake(void *context)
{
    uv_async_send(context);
}

static void on_wake(uv_async_t *handle)
{
    td_server *server = TD_CONTAINER_OF(handle, td_server, wake);

    if (td_engine_failure(server->calls.engine)) {
        cancel_all(server, TD_DEVICE_ERROR);
    }
    if (td_calls_collect(&server->calls)) {
        uv_async_send(handle);
    }
}

static bool is_drained(const td_server *server)
{
    return server->phase != TD_SERVING && server->calls.count == 0 &&
           server->connections.held == 0 && server->http.open == 0;
}

// All that this turn of the loop has packed for a connection goes out in one write.
static void before_wait(uv_prepare_t *handle)
{
    td_server *server = TD_CONTAINER_OF(handle, td_server, before_wait);

    td_heartbeat_update(&server->heartbeat,
                        server->connections.count + server->http.peer_count > 0);
    td_http_flush(&server->http);
    if (is_drained(server)) {
        td_connections_finish(&server->connections);
    }
    td_connections_flush(&server->connections);
    if (is_drained(server) && server->connections.count == 0) {
        uv_stop(&server->loop);
    } else if (td_vigil_keep(&server->vigil)) {
        on_wake(&server->wake);
        td_http_flush(&server->http);
        td_connections_flush(&server->connections);
    }
}

static void on_accept(td_listeners *listeners, int descriptor)
{
    td_connections_accept(&TD_CONTAINER_OF(listeners, td_server, listeners)->connections,
                          descriptor);
}

// ---- Starting ----

static td_status check_libuv(int result, td_error *error)
{
    return result == 0 ? TD_OK
                       : td_fail(error, TD_INTERNAL, "cannot start the event loop: %s",
                                 uv_strerror(result));
}

static td_status start_handles(td_server *server, td_error *error)
{
    static const int signals[TD_COUNT(server->signals)] = {SIGTERM, SIGINT, SIGHUP};
    uv_loop_t *loop = &server->loop;

    uv_timer_init(loop, &server->stop_timeout.timer);
    td_heartbeat_init(&server->heartbeat, loop);
    uv_prepare_init(loop, &server->before_wait);
    uv_prepare_start(&server->before_wait, before_wait);
    for (size_t i = 0; i < TD_COUNT(signals); i++) {
        TD_TRY(check_libuv(uv_signal_init(loop, &server->signals[i]), error));
        server->signals[i].data = server;
        TD_TRY(check_libuv(uv_signal_start(&server->signals[i], on_signal, signals[i]), error));
    }
    return check_libuv(uv_async_init(loop, &server->wake, on_wake), error);
}

static td_status open_engine(td_server *server, td_error *error)
{
    const td_options *options = server->options;
    const td_engine_config config = {
        .models = options->models,
        .model_count = options->model_count,
        .load_folders = options->load_folders,
        .load_folder_count = options->load_folder_count,
        .max_models = options->limits.max_models,
        .kv_wait_ms = options->limits.kv_wait_ms,
        .devices = options->device,
        .dtype = options->dtype,
        .deterministic = options->deterministic,
        .kv_memory = options->kv_memory,
        .result_memory = options->limits.max_result_memory,
        .threads = (int)options->threads,
        .max_batch = (int)options->max_batch,
        .no_prefix_cache = !options->prefix_cache,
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
        .wake_context = &server->wake,
    };
    td_engine *engine;

    TD_TRY(td_engine_open(&engine, &config, error));
    server->calls.engine = engine;
    td_log_engine(engine);
    return TD_OK;
}

// RPC sockets that were passed in take the place of the default one.
static td_status start_listening(td_server *server, bool guarded, td_error *error)
{
    const td_options *options = server->options;
    td_passed_socket passed;

    for (size_t i = 0; td_passed_socket_at(&passed, i); i++) {
        TD_TRY(td_listeners_adopt(passed.is_http ? &server->http.listeners : &server->listeners,
                                  passed.descriptor, guarded, error));
    }
    for (size_t i = 0; i < options->address_count; i++) {
        if (td_list_is_empty(&server->listeners.all) || !options->address_is_default) {
            TD_TRY(td_listeners_add(&server->listeners, &options->addresses[i], guarded, error));
        }
    }
    for (size_t i = 0; i < options->http_address_count; i++) {
        TD_TRY(
            td_listeners_add(&server->http.listeners, &options->http_addresses[i], guarded, error));
    }
    return td_http_start(&server->http, error);
}

// It listens before it loads, so that clients who come early wait in the sockets' queues.
static td_status start(td_server *server, td_error *error)
{
    const td_options *options = server->options;
    const bool guarded = options->token_file != NULL;

    td_listeners_init(&server->listeners, &server->loop, on_accept, "");
    td_calls_init(&server->calls, &server->loop, &options->limits);
    td_connections_init(&server->connections, &server->calls, td_dispatch, td_reply_to_call,
                        guarded);
    td_http_init(&server->http, &server->calls, guarded);
    td_vigil_init(&server->vigil, &server->calls, options->poll_us);
    server->start_time = time(NULL);
    server->started_at = uv_now(&server->loop);
    TD_TRY(td_supervisor_open(&server->supervisor, &server->loop, error));
    server->zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (!server->zone) {
        return td_fail_memory(error);
    }
    if (guarded) {
        TD_TRY(td_token_file_read(&server->token_file, options->token_file, error));
    }
    TD_TRY(start_handles(server, error));
    TD_TRY(start_listening(server, guarded, error));
    return open_engine(server, error);
}

static td_status run(td_server *server, td_error *error)
{
    uv_update_time(&server->loop);
    td_log("ready in %llu ms", (unsigned long long)(uv_now(&server->loop) - server->started_at));
    td_supervisor_ready(&server->supervisor, server->calls.engine);
    uv_run(&server->loop, UV_RUN_DEFAULT);

    const td_error *failure = td_engine_failure(server->calls.engine);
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

static void close_server(td_server *server)
{
    td_supervisor_close(&server->supervisor);
    td_listeners_close(&server->listeners);
    td_http_close(&server->http);
    if (server->calls.engine) {
        td_engine_close(server->calls.engine);
    }
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    td_spares_destroy(&server->connections.spares);
    msgpack_zone_free(server->zone);
    td_token_file_free(&server->token_file);
}

td_status td_serve(const td_options *options, td_error *error)
{
    td_server *server = TD_NEW(td_server, 1);
    if (!server) {
        return td_fail_memory(error);
    }
    server->options = options;

    td_status status = check_libuv(uv_loop_init(&server->loop), error);
    if (status == TD_OK) {
        status = start(server, error);
        if (status == TD_OK) {
            status = run(server, error);
        }
        close_server(server);
    }
    td_free(server);
    return status;
}
