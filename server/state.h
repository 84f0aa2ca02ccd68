// The daemon as its methods and routes see it. server.c drives it.
#ifndef TD_SERVER_STATE_H
#define TD_SERVER_STATE_H

#include "server/config/token.h"
#include "server/http/state.h"
#include "server/net/connection.h"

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

    uv_loop_t loop;
    td_calls calls;
    td_connections connections;
    td_http http;
    msgpack_zone *zone; // holds the values of the message that is being dispatched
} td_server;

static inline td_status td_check_takes_calls(const td_server *server, td_error *error)
{
    if (server->phase != TD_SERVING) {
        return td_fail(error, TD_SHUTTING_DOWN, "the daemon is stopping, and starts no new calls");
    }
    return TD_OK;
}

#endif
