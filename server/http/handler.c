// Admits a request, receives its body and starts its route. A large body is read on libuv's thread
// pool.
#include "server/http/handler.h"

#include <stdlib.h>
#include <strings.h>

#include "proto/core/alloc.h"
#include "proto/wire/message.h"
#include "server/arena.h"
#include "server/call.h"
#include "server/http/access.h"
#include "server/http/body.h"
#include "server/http/calls.h"
#include "server/http/memory.h"
#include "server/http/peer.h"
#include "server/http/request.h"
#include "server/http/response.h"
#include "server/http/routes/table.h"
#include "server/http/write.h"
#include "server/log.h"
#include "server/net/quota.h"

enum {
    LARGE_BODY = 16 << 10,       // about a quarter of a millisecond
    LONGEST_DISCARD = 256 << 20, // of a body that is refused
};

// ---- Headers ----

static uint64_t declared_size(const td_peer *peer)
{
    const char *length = td_header(peer, MHD_HTTP_HEADER_CONTENT_LENGTH);

    return length ? strtoull(length, NULL, 10) : 0;
}

static td_status check_access(td_http_request *request, td_error *error)
{
    td_peer *peer = request->peer;
    const bool is_for_page = request->route && request->route->page_policy;

    if (td_check_origin(peer, request->server->options, is_for_page, error) != TD_OK) {
        request->http_status = MHD_HTTP_FORBIDDEN;
        return error->status;
    }
    if (request->route && request->route->needs_no_token) {
        return TD_OK;
    }
    TD_TRY(
        td_identify_request(&request->caller.identity, peer, &request->server->token_file, error));
    return td_quota_take(&peer->http->quota, &peer->slot, request->caller.identity, error);
}

static td_status check_method(td_http_request *request, const char *method, td_error *error)
{
    const td_route *route = request->route;

    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) != 0) {
        request->http_status = MHD_HTTP_METHOD_NOT_ALLOWED;
        return td_fail(error, TD_INVALID_ARGUMENT, "%s takes %s, not %.16s", route->path,
                       route->method, method);
    }
    return TD_OK;
}

static td_status check_encoding(td_http_request *request, td_error *error)
{
    const char *encoding = td_header(request->peer, MHD_HTTP_HEADER_CONTENT_ENCODING);

    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0) {
        request->http_status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE;
        return td_fail(error, TD_UNSUPPORTED,
                       "the body has the Content-Encoding '%.*s'; send it without compression",
                       TD_QUOTED(td_text_of(encoding)));
    }
    return TD_OK;
}

// The name is copied, since a job may outlast the library's memory.
static td_status take_model_name(td_http_request *request, td_text rest_of_path, td_error *error)
{
    const char *asked =
        MHD_lookup_connection_value(request->peer->connection, MHD_GET_ARGUMENT_KIND, "model");
    const td_text name = !rest_of_path.data && asked ? td_text_of(asked) : rest_of_path;

    if (name.data) {
        request->model_name = (td_text){td_arena_string(&request->arena, name), name.size};
    }
    return name.data && !request->model_name.data ? td_fail_memory(error) : TD_OK;
}

// A stranger learns nothing of the routes.
static td_status admit(td_http_request *request, const char *path, const char *method,
                       td_error *error)
{
    td_text rest = {0};
    td_status found = td_route_at(&request->route, &rest, path, error);

    if (td_is_preflight(request->peer, method, request->server->options)) {
        request->route = &td_preflight_route;
        found = TD_OK;
    }
    if (check_access(request, error) != TD_OK) {
        td_log_as(TD_LOG_WARNING, "refused %s: %s", request->peer->name.text, error->message);
        return error->status;
    }
    TD_TRY(found);
    TD_TRY(check_method(request, method, error));
    TD_TRY(check_encoding(request, error));
    request->task = request->route->task;
    TD_TRY(take_model_name(request, rest, error));
    if (td_body_check_size(declared_size(request->peer), request->server->calls.limits, error)) {
        request->http_status = MHD_HTTP_CONTENT_TOO_LARGE;
        return error->status;
    }
    return TD_OK;
}

static td_http_request *begin(td_peer *peer, const char *path, const char *method)
{
    td_http_request *request = TD_NEW(td_http_request, 1);
    td_error error;

    if (request) {
        request->server = TD_CONTAINER_OF(peer->http, td_server, http);
        request->peer = peer;
        request->references = 1;
        td_list_append(&peer->http->requests, &request->link);
        td_caller_init(&request->caller, peer->http->calls, td_http_on_report);
        td_peer_await(peer, "send more of its body");
        if (admit(request, path, method, &error) != TD_OK) {
            td_http_fail(request, &error);
        }
    }
    return request;
}

// Closing on a client that still sends would reset it, and it might never read the refusal. So a
// refused body is read and thrown away, unless the client has offered not to send it.
static bool is_refused_at_once(const td_http_request *request)
{
    return request->error.status != TD_OK && (td_header(request->peer, MHD_HTTP_HEADER_EXPECT) ||
                                              declared_size(request->peer) > LONGEST_DISCARD);
}

// ---- The body ----

static td_status take_piece(td_http_request *request, td_text piece, td_error *error)
{
    TD_TRY(td_body_add(&request->body, piece, request->server->calls.limits, error));
    td_http_count_received(request, td_body_memory(&request->body));
    TD_TRY(td_http_limit_received(request, error));
    td_peer_await(request->peer, "send more of its body");
    return TD_OK;
}

static enum MHD_Result receive(td_http_request *request, td_text piece)
{
    td_error error;

    if (request->error.status == TD_OK && take_piece(request, piece, &error) != TD_OK) {
        td_http_refuse_body(request, &error);
    }
    request->received += piece.size;
    return request->error.status == TD_OK || request->received <= LONGEST_DISCARD ? MHD_YES
                                                                                  : MHD_NO;
}

// On any thread, as nothing else touches the body, the arena or the state meanwhile.
static td_status read_body(td_http_request *request, td_error *error)
{
    request->state = td_arena_alloc(&request->arena, 1, request->route->state_size);
    if (!request->state) {
        return td_fail_memory(error);
    }
    TD_TRY(td_body_parse(&request->fields, &request->body, &request->arena, error));
    td_buffer_free(&request->body.bytes);
    return request->route->read(request, &request->fields, error);
}

static td_status start_route(td_http_request *request, td_error *error)
{
    const td_route *route = request->route;

    if (route->read) {
        TD_TRY(td_check_takes_calls(request->server, error));
    }
    return route->start ? route->start(request, error) : TD_OK;
}

static void start(td_http_request *request)
{
    td_error error = request->parse_error;

    request->stage = TD_ANSWERING;
    td_http_count_received(request, request->arena.size);
    if (!request->has_left && (error.status != TD_OK || start_route(request, &error) != TD_OK)) {
        td_http_fail(request, &error);
    }
}

static void parse_off_the_loop(uv_work_t *work)
{
    td_http_request *request = TD_CONTAINER_OF(work, td_http_request, parse);

    read_body(request, &request->parse_error);
}

static void on_parsed(uv_work_t *work, int status)
{
    td_http_request *request = TD_CONTAINER_OF(work, td_http_request, parse);

    (void)status;
    start(request);
    if (request->peer) {
        td_peer_wake(request->peer);
    }
    td_http_release(request);
}

static void end_receiving(td_http_request *request)
{
    const bool reads = request->error.status == TD_OK && request->route->read;

    request->server->http.open++;
    request->stage = TD_PARSING;
    if (reads && request->body.bytes.size >= LARGE_BODY) {
        request->references++;
        uv_queue_work(&request->server->loop, &request->parse, parse_off_the_loop, on_parsed);
        return;
    }
    if (reads) {
        read_body(request, &request->parse_error);
    }
    start(request);
}

// ---- The library's callbacks ----

enum MHD_Result td_http_on_request(void *unused, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *piece, size_t *piece_size, void **context)
{
    td_peer *peer = td_peer_of(connection);
    td_http_request *request = *context;
    const size_t size = *piece_size;

    (void)unused;
    (void)version;
    if (!peer || peer->is_closed) {
        return MHD_NO;
    }
    if (!request) {
        request = *context = begin(peer, path, method);
        if (!request) {
            return td_http_respond_without_memory(peer);
        }
        if (!is_refused_at_once(request)) {
            return MHD_YES;
        }
    } else if (size > 0) {
        *piece_size = 0;
        return receive(request, (td_text){piece, size});
    }
    if (request->stage == TD_RECEIVING) {
        end_receiving(request);
    }
    return td_http_respond(request);
}

void td_http_on_request_end(void *unused, struct MHD_Connection *connection, void **context,
                            enum MHD_RequestTerminationCode reason)
{
    td_http_request *request = *context;

    (void)unused;
    (void)connection;
    (void)reason;
    if (request) {
        td_peer_await(request->peer, NULL);
        request->peer = NULL;
        td_http_leave(request);
        td_http_release(request);
        *context = NULL;
    }
}
