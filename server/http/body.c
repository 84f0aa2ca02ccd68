// Bounds a JSON body as it arrives, and then reads it.
#include "server/http/body.h"

#include <string.h>

#include "proto/wire/message.h"
#include "server/http/json_values.h"

// In bytes. They allow for a route that takes its messages or a schema on to Jansson.
enum {
    VALUE_MEMORY = 96,
    CONTAINER_MEMORY = 256,
    COPIES_OF_TEXT = 4,
};

td_status td_body_check_size(uint64_t size, const td_limits *limits, td_error *error)
{
    if (size > limits->max_http_body_size) {
        return td_fail(error, TD_TOO_LARGE,
                       "the body has at least %s; the limit is %s (max_http_body_size)",
                       td_bytes_text(size).text, td_bytes_text(limits->max_http_body_size).text);
    }
    return TD_OK;
}

// Every value but the outermost follows a bracket, a comma or a colon.
static void scan(td_body *body, char byte)
{
    if (body->in_string) {
        body->in_string = body->after_backslash || byte != '"';
        body->after_backslash = !body->after_backslash && byte == '\\';
    } else if (byte == '"') {
        body->in_string = true;
    } else if (byte == ',' || byte == ':') {
        body->values++;
    } else if (byte == '[' || byte == '{') {
        body->values++;
        body->containers++;
        body->depth++;
    } else if ((byte == ']' || byte == '}') && body->depth > 0) {
        body->depth--;
    }
}

td_status td_body_add(td_body *body, td_text piece, const td_limits *limits, td_error *error)
{
    TD_TRY(td_body_check_size(body->bytes.size + piece.size, limits, error));
    for (size_t i = 0; i < piece.size; i++) {
        scan(body, piece.data[i]);
        if (body->depth > limits->max_nesting) {
            return td_fail(error, TD_TOO_LARGE, "the body is nested over %s deep (max_nesting)",
                           td_count_text((int64_t)limits->max_nesting).text);
        }
    }
    if (body->values >= limits->max_values) {
        return td_fail(error, TD_TOO_LARGE, "the body has over %s values (max_values)",
                       td_count_text((int64_t)limits->max_values).text);
    }
    td_buffer_append(&body->bytes, piece.data, piece.size);
    return body->bytes.failed ? td_fail_memory(error) : TD_OK;
}

uint64_t td_body_memory(const td_body *body)
{
    return body->bytes.size * COPIES_OF_TEXT + body->values * VALUE_MEMORY +
           body->containers * CONTAINER_MEMORY;
}

td_status td_body_parse(msgpack_object *map, const td_body *body, td_arena *arena, td_error *error)
{
    static const char byte_order_mark[3] = "\xEF\xBB\xBF";
    td_text text = {body->bytes.data, body->bytes.size};

    if (text.size == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the body is empty, expected a JSON object");
    }
    if (text.size >= 3 && memcmp(text.data, byte_order_mark, 3) == 0) {
        text = (td_text){text.data + 3, text.size - 3};
    }
    TD_TRY(td_read_json_values(map, text, body->values, arena, error));
    if (map->type != MSGPACK_OBJECT_MAP) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the body is %s, expected a JSON object",
                       td_value_type(map));
    }
    return TD_OK;
}
