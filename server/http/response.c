// Makes a response's headers, and pulls its body from the route.
#include "server/http/response.h"

#include "server/http/access.h"
#include "server/http/failure.h"
#include "server/http/fields.h"
#include "server/log.h"

static bool is_streaming(const td_http_request *request)
{
    return request->has_headers && request->sends_events;
}

static td_written write_failure(td_http_request *request)
{
    const td_text field = td_field_at_fault(request);
    td_buffer *out = &request->out;

    if (is_streaming(request) && request->route->write_failure_event) {
        request->route->write_failure_event(out, request, field);
    } else {
        td_write(out, is_streaming(request) ? "data: " : "");
        td_write_failure(out, &request->error, field);
        td_write(out, is_streaming(request) ? "\n\n" : "\n");
    }
    return TD_WROTE_ALL;
}

// Refills the output once it is sent. False if there is no way left to say that the request failed.
static bool refill(td_http_request *request)
{
    td_buffer *out = &request->out;
    td_written written = TD_WROTE_PART;
    td_error error;

    td_buffer_truncate(out, 0);
    request->sent = 0;
    while (request->error.status == TD_OK && written == TD_WROTE_PART &&
           out->size < TD_HTTP_PIECE) {
        written = request->with_model ? TD_WROTE_NOTHING : request->route->write(out, request);
        if (out->failed) {
            td_error_set(&error, TD_OUT_OF_MEMORY, "out of host memory for a response");
            td_http_fail(request, &error);
            td_buffer_truncate(out, 0);
        }
    }
    if (request->error.status != TD_OK) {
        if (request->has_headers && (!request->sends_events || request->splits_events)) {
            td_log_as(TD_LOG_WARNING, "dropped %s: %s", request->peer->name.text,
                      request->error.message);
            return false;
        }
        written = write_failure(request);
    }
    request->is_written = written == TD_WROTE_ALL;
    return !out->failed;
}

static ssize_t pull(void *context, uint64_t position, char *room, size_t room_size)
{
    td_http_request *request = context;
    const td_buffer *out = &request->out;

    (void)position;
    if (request->sent == out->size && request->is_written) {
        return MHD_CONTENT_READER_END_OF_STREAM;
    }
    if (request->peer->is_closed || (request->sent == out->size && !refill(request))) {
        td_peer_abandon(request->peer);
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    const size_t size = TD_MIN(out->size - request->sent, room_size);
    if (size == 0) {
        td_peer_park(request->peer);
        return 0;
    }
    memcpy(room, out->data + request->sent, size);
    request->sent += size;
    td_peer_await(request->peer, "read its response");
    return (ssize_t)size;
}

static const char *content_type(const td_http_request *request)
{
    if (request->error.status == TD_OK && request->sends_events) {
        return "text/event-stream";
    }
    return request->error.status == TD_OK && request->route->content_type
               ? request->route->content_type
               : "application/json";
}

static bool add_headers(struct MHD_Response *response, const td_http_request *request,
                        unsigned status)
{
    // As over RPC, each guess at the token costs a connection.
    const bool closes = request->error.status == TD_UNAUTHENTICATED || !request->peer->slot.user ||
                        request->server->phase != TD_SERVING;
    const bool is_ok = request->error.status == TD_OK;
    const bool is_preflight = is_ok && strcmp(request->route->method, "OPTIONS") == 0;
    const char *asked_headers =
        is_preflight ? td_header(request->peer, "Access-Control-Request-Headers") : NULL;
    const struct {
        const char *name;
        const char *value;
    } headers[] = {
        {"Content-Type", content_type(request)},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", request->sends_events ? "no" : NULL}, // for nginx
        {"Connection", closes ? "close" : NULL},
        {"WWW-Authenticate", status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Accept-Encoding", status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE ? "identity" : NULL},
        {"Allow", status == MHD_HTTP_METHOD_NOT_ALLOWED ? request->route->method : NULL},
        {"Content-Security-Policy", is_ok ? request->route->page_policy : NULL},
        {"Vary", request->server->options->origin_count > 0 ? "Origin" : NULL},
        {"Access-Control-Allow-Origin", td_allowed_origin(request->peer, request->server->options)},
        {"Access-Control-Allow-Methods", is_preflight ? "GET, POST" : NULL},
        {"Access-Control-Allow-Headers", asked_headers && *asked_headers ? asked_headers : NULL},
        {"Access-Control-Allow-Private-Network", is_preflight ? "true" : NULL},
        {"Access-Control-Max-Age", is_preflight ? "600" : NULL},
    };
    bool added = true;

    for (size_t i = 0; i < TD_COUNT(headers) && added; i++) {
        added = !headers[i].value ||
                MHD_add_response_header(response, headers[i].name, headers[i].value);
    }
    return added;
}

static enum MHD_Result queue_response(td_http_request *request)
{
    const unsigned status =
        request->http_status ? request->http_status : td_http_status_of(request->error.status);
    struct MHD_Response *response = MHD_create_response_from_callback(
        request->is_written ? request->out.size : MHD_SIZE_UNKNOWN, TD_HTTP_PIECE, pull, request,
        NULL);

    if (!response) {
        return MHD_NO;
    }
    const enum MHD_Result queued =
        add_headers(response, request, status)
            ? MHD_queue_response(request->peer->connection, status, response)
            : MHD_NO;
    MHD_destroy_response(response);
    request->has_headers = true;
    td_peer_await(request->peer, "read its response");
    return queued;
}

enum MHD_Result td_http_respond(td_http_request *request)
{
    if (request->stage == TD_ANSWERING && !refill(request)) {
        return MHD_NO;
    }
    if (request->out.size == 0) {
        td_peer_park(request->peer);
        return MHD_YES;
    }
    return queue_response(request);
}

enum MHD_Result td_http_respond_without_memory(td_peer *peer)
{
    static char body[] = "{\"error\":{\"message\":\"out of host memory\",\"type\":\"server_error\","
                         "\"param\":null,\"code\":\"out_of_memory\"}}\n";
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_PERSISTENT);
    const bool queued =
        response && MHD_add_response_header(response, "Content-Type", "application/json") &&
        MHD_queue_response(peer->connection, td_http_status_of(TD_OUT_OF_MEMORY), response);

    peer->http->calls->errors[TD_OUT_OF_MEMORY]++;
    if (response) {
        MHD_destroy_response(response);
    }
    return queued ? MHD_YES : MHD_NO;
}
