// The daemon: one loop that joins the listeners, the connections and the engine.
#ifndef TD_SERVER_SERVER_H
#define TD_SERVER_SERVER_H

#include "server/config/token.h"
#include "server/http/http.h"
#include "server/net/connection.h"
#include "server/net/listener.h"
#include "server/supervisor.h"
#include "server/vigil.h"

typedef enum {
    TD_SERVING,
    TD_DRAINING,   // open calls may finish, and no new ones start
    TD_CANCELLING, // time is up: open calls are being failed
} td_phase;

typedef struct {
    const td_options *options;
    td_token_file token_file;
    td_phase phase;
    time_t start_time;
    uint64_t started_at; // by the loop's clock
    uint64_t cancelled_at;

    td_supervisor supervisor;
    td_listeners listeners;
    td_connections connections;
    td_http http;
    td_calls calls;
    msgpack_zone *zone; // holds the values of the message that is being dispatched

    uv_loop_t loop;
    uv_async_t wake;
    uv_prepare_t before_wait;
    td_vigil vigil;
    uv_signal_t signals[3];
    td_timeout stop_timeout;
    td_heartbeat heartbeat;
} td_server;

// Serves until a signal or a device fault stops it. Fails with TD_DEVICE_ERROR after a fault, and
// otherwise only if it could not start.
td_status td_serve(const td_options *options, td_error *error);

#endif
