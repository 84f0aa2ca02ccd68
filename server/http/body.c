// Bounds a JSON body as it arrives, parses it with Jansson, and converts it.
#include "server/http/body.h"

#include <string.h>

#include "proto/core/json.h"
#include "proto/wire/message.h"

// What Jansson and the converted copy take together, in bytes.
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

// The unused parts of two blocks, which the scan's counts have made large enough.
typedef struct {
    char *text;
    void *values;
} room;

static void *take_values(room *left, size_t count)
{
    void *taken = left->values;

    left->values = (msgpack_object *)taken + count;
    return taken;
}

static msgpack_object text_value(room *left, const char *data, size_t size)
{
    const char *copy = memcpy(left->text, data, size);

    left->text += size;
    return (msgpack_object){MSGPACK_OBJECT_STR, .via.str = {(uint32_t)size, copy}};
}

static msgpack_object convert(room *left, json_t *json);

static msgpack_object list_value(room *left, json_t *json)
{
    const size_t count = json_array_size(json);
    msgpack_object *items = take_values(left, count);

    for (size_t i = 0; i < count; i++) {
        items[i] = convert(left, json_array_get(json, i));
    }
    return (msgpack_object){MSGPACK_OBJECT_ARRAY, .via.array = {(uint32_t)count, items}};
}

static msgpack_object map_value(room *left, json_t *json)
{
    msgpack_object_kv *pairs = take_values(left, 2 * json_object_size(json));
    uint32_t count = 0;

    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        const char *key = json_object_iter_key(at);

        pairs[count].key = text_value(left, key, strlen(key));
        pairs[count++].val = convert(left, json_object_iter_value(at));
    }
    return (msgpack_object){MSGPACK_OBJECT_MAP, .via.map = {count, pairs}};
}

static msgpack_object convert(room *left, json_t *json)
{
    const int64_t integer = json_integer_value(json);

    switch (json_typeof(json)) {
    case JSON_OBJECT:
        return map_value(left, json);
    case JSON_ARRAY:
        return list_value(left, json);
    case JSON_STRING:
        return text_value(left, json_string_value(json), json_string_length(json));
    case JSON_INTEGER:
        return (msgpack_object){integer < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                            : MSGPACK_OBJECT_POSITIVE_INTEGER,
                                .via.i64 = integer};
    case JSON_REAL:
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, .via.f64 = json_real_value(json)};
    case JSON_TRUE:
    case JSON_FALSE:
        return (msgpack_object){MSGPACK_OBJECT_BOOLEAN, .via.boolean = json_is_true(json)};
    default:
        return (msgpack_object){MSGPACK_OBJECT_NIL, .via.u64 = 0};
    }
}

static td_status load(json_t **json, td_text text, td_error *error)
{
    static const char byte_order_mark[3] = "\xEF\xBB\xBF";
    json_error_t cause;

    if (text.size == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the body is empty, expected a JSON object");
    }
    if (text.size >= 3 && memcmp(text.data, byte_order_mark, 3) == 0) {
        text = (td_text){text.data + 3, text.size - 3};
    }
    const td_status status = td_json_parse(
        json, text, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &cause);
    if (status == TD_INVALID_ARGUMENT) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the body is not JSON: line %d, column %d: %s",
                       cause.line, cause.column, cause.text);
    }
    return status == TD_OK ? TD_OK : td_fail_memory(error);
}

td_status td_body_parse(msgpack_object *map, const td_body *body, td_arena *arena, td_error *error)
{
    room left = {td_arena_alloc(arena, body->bytes.size, 1),
                 td_arena_alloc(arena, body->values, sizeof(msgpack_object))};
    json_t *json;

    if (!left.text || !left.values) {
        return td_fail_memory(error);
    }
    TD_TRY(load(&json, (td_text){body->bytes.data, body->bytes.size}, error));
    *map = convert(&left, json);
    json_decref(json);
    if (map->type != MSGPACK_OBJECT_MAP) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the body is %s, expected a JSON object",
                       td_value_type(map));
    }
    return TD_OK;
}
