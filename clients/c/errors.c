// Error codes and messages.
#include "clients/c/errors.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proto/core/utf8.h"
#include "proto/wire/message.h"

static_assert((int)TENSORD_INTERNAL == (int)TD_INTERNAL, "the protocol's codes are numbered alike");

static const char *code_name(tensord_status status)
{
    switch (status) {
    case TENSORD_UNKNOWN:
        return "unknown";
    case TENSORD_UNAVAILABLE:
        return "unavailable";
    case TENSORD_TIMED_OUT:
        return "timed_out";
    case TENSORD_INTERRUPTED:
        return "interrupted";
    default:
        return td_status_name((td_status)status);
    }
}

void td_client_error_set(tensord_error *error, tensord_status status, const char *format, ...)
{
    va_list arguments;

    if (!error) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    snprintf(error->code, sizeof error->code, "%s", code_name(status));
    error->status = status;
}

void td_client_lost_connection(tensord_error *error, const char *address, const char *reason)
{
    if (reason) {
        td_client_error_set(error, TENSORD_UNAVAILABLE, "lost the connection to %s: %s", address,
                            reason);
    } else {
        td_client_error_set(error, TENSORD_UNAVAILABLE, "the daemon at %s closed the connection",
                            address);
    }
}

// Copies as many whole characters as fit.
static void copy_text(char *out, size_t capacity, td_text text)
{
    const size_t size = td_utf8_valid_prefix(text.data, TD_MIN(text.size, capacity - 1));

    memcpy(out, text.data, size);
    out[size] = '\0';
}

tensord_status td_client_fail_as_sent(tensord_error *error, const msgpack_object *sent)
{
    td_text code = {"unknown", strlen("unknown")};
    td_text message = {"", 0};
    tensord_status status = TENSORD_UNKNOWN;

    td_value_text(&code, td_value_at(sent, "code"));
    td_value_text(&message, sent->type == MSGPACK_OBJECT_MAP ? td_value_at(sent, "message") : sent);
    for (int known = TENSORD_INVALID_ARGUMENT; known <= TENSORD_INTERNAL; known++) {
        if (td_text_equals(code, td_status_name((td_status)known))) {
            status = (tensord_status)known;
        }
    }
    if (error) {
        error->status = status;
        copy_text(error->code, sizeof error->code, code);
        copy_text(error->message, sizeof error->message, message);
    }
    return status;
}
