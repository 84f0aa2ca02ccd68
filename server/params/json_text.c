// Turns MessagePack values into JSON text.
#include "server/params/json_text.h"

#include <math.h>

#include "proto/core/json_cursor.h"
#include "proto/core/json_string.h"
#include "proto/core/utf8.h"
#include "proto/wire/message.h"

static td_status write_string(td_buffer *out, td_text text, td_error *error)
{
    if (td_utf8_valid_prefix(text.data, text.size) < text.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "a string is not valid UTF-8");
    }
    td_write_minimal_string(out, text);
    return TD_OK;
}

// With an exponent, a whole number stays a real one.
static td_status write_real(td_buffer *out, double number, td_error *error)
{
    if (!isfinite(number)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "JSON has no number %g", number);
    }
    td_write_format(out, "%.16e", number);
    return TD_OK;
}

static td_status write_list(td_buffer *out, msgpack_object_array list, td_error *error)
{
    td_write(out, "[");
    for (size_t i = 0; i < list.size; i++) {
        td_write(out, i > 0 ? "," : "");
        TD_TRY(td_write_json(out, &list.ptr[i], error));
    }
    td_write(out, "]");
    return TD_OK;
}

static td_status write_map(td_buffer *out, msgpack_object_map map, td_error *error)
{
    td_write(out, "{");
    for (size_t i = 0; i < map.size; i++) {
        td_text key;

        if (!td_value_text(&key, &map.ptr[i].key)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "a key is %s, expected a string",
                           td_value_type(&map.ptr[i].key));
        }
        td_write(out, i > 0 ? "," : "");
        TD_TRY(write_string(out, key, error));
        td_write(out, ":");
        TD_TRY(td_write_json(out, &map.ptr[i].val, error));
    }
    td_write(out, "}");
    return TD_OK;
}

td_status td_write_json(td_buffer *out, const msgpack_object *value, td_error *error)
{
    td_text text;

    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        td_write(out, "null");
        return TD_OK;
    case MSGPACK_OBJECT_BOOLEAN:
        td_write(out, value->via.boolean ? "true" : "false");
        return TD_OK;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        td_write_format(out, "%llu", (unsigned long long)value->via.u64);
        return TD_OK;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        td_write_format(out, "%lld", (long long)value->via.i64);
        return TD_OK;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return write_real(out, value->via.f64, error);
    case MSGPACK_OBJECT_ARRAY:
        return write_list(out, value->via.array, error);
    case MSGPACK_OBJECT_MAP:
        return write_map(out, value->via.map, error);
    default:
        return td_value_text(&text, value) ? write_string(out, text, error)
                                           : td_fail(error, TD_INVALID_ARGUMENT,
                                                     "JSON cannot hold %s", td_value_type(value));
    }
}

td_status td_keep_written(td_text *text, td_buffer *out, td_arena *arena, td_error *error)
{
    const td_text written = {out->data, out->size};

    *text = (td_text){written.size > 0 ? td_arena_string(arena, written) : NULL, written.size};
    if (out->failed || (written.size > 0 && !text->data)) {
        return td_fail_memory(error);
    }
    td_buffer_truncate(out, 0);
    return TD_OK;
}

td_status td_json_text(td_text *json, const msgpack_object *value, td_arena *arena, td_error *error)
{
    td_buffer out = {0};
    const bool failed =
        td_write_json(&out, value, error) || td_keep_written(json, &out, arena, error);

    td_buffer_free(&out);
    return failed ? error->status : TD_OK;
}

// A client that has no JSON library sends a list or an object as text.
td_status td_read_json(const td_argument *argument, td_error *error)
{
    td_text *json = argument->field;

    if (td_value_text(json, argument->value)) {
        const int first =
            td_cursor_peek(&(td_json_cursor){json->data, json->data + json->size, false});

        if (first == '[' || first == '{') {
            return TD_OK;
        }
    }
    if (td_json_text(json, argument->value, argument->reading->arena, error) != TD_OK) {
        return td_error_prefix(error, "%s", argument->param->name);
    }
    return TD_OK;
}
