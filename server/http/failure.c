// Gives each error code its HTTP status and its type.
#include "server/http/failure.h"

#include <microhttpd.h>

#include "server/http/write.h"
#include "server/log.h"
#include "server/net/bind.h"

// Clients repeat a request after 408, 409, 429 and 5xx, so bad input must get none of those.
static const struct {
    unsigned status;
    const char *type;
} failures[TD_STATUS_COUNT] = {
    [TD_OK] = {200},
    [TD_INVALID_ARGUMENT] = {400, "invalid_request_error"},
    [TD_NOT_FOUND] = {404, "invalid_request_error"},
    [TD_UNSUPPORTED] = {400, "invalid_request_error"},
    [TD_UNAUTHENTICATED] = {401, "authentication_error"},
    [TD_TOO_LARGE] = {400, "invalid_request_error"},
    [TD_BUSY] = {429, "rate_limit_error"},
    [TD_OUT_OF_MEMORY] = {503, "server_error"},
    [TD_CANCELLED] = {503, "server_error"},
    [TD_DEADLINE_EXCEEDED] = {504, "server_error"},
    [TD_DEVICE_ERROR] = {503, "server_error"},
    [TD_SHUTTING_DOWN] = {503, "server_error"},
    [TD_INTERNAL] = {500, "server_error"},
};

unsigned td_http_status_of(td_status status)
{
    return failures[status].status;
}

void td_write_error_fields(td_buffer *out, const td_error *error, td_text field)
{
    td_write(out, "\"message\":");
    td_write_string(out, td_text_of(error->message));
    td_write(out, ",\"param\":");
    td_write_string_or_null(out, field);
    td_write_format(out, ",\"code\":\"%s\"", td_status_name(error->status));
}

void td_write_failure(td_buffer *out, const td_error *error, td_text field)
{
    td_write(out, "{\"error\":{");
    td_write_error_fields(out, error, field);
    td_write_format(out, ",\"type\":\"%s\"}}", failures[error->status].type);
}

// The close that follows is a reset if a request has arrived, so the client needs the body's length
// to stop reading before that.
void td_send_http_refusal(td_calls *calls, int descriptor, const td_error *error)
{
    const unsigned status = td_http_status_of(error->status);
    td_buffer body = {0};
    td_buffer response = {0};

    td_log_as(TD_LOG_WARNING, "refused %s: %s", td_peer_text(descriptor).text, error->message);
    calls->errors[error->status]++;
    td_write_failure(&body, error, (td_text){0});
    td_write_format(&response,
                    "HTTP/1.1 %u %s\r\nConnection: close\r\n"
                    "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
                    status, MHD_get_reason_phrase_for(status), body.size);
    td_buffer_append(&response, body.data, body.size);
    if (!body.failed && !response.failed) {
        send(descriptor, response.data, response.size, MSG_NOSIGNAL);
    }
    td_buffer_free(&body);
    td_buffer_free(&response);
}
