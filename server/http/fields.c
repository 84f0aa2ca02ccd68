// Sets aside the fields that RPC's tables do not know, and finds a field's name in a message.
#include "server/http/fields.h"

#include <strings.h>

#include "proto/wire/message.h"
#include "server/http/write.h"
#include "server/params/param_types.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static td_text text_in(const msgpack_object *string)
{
    return (td_text){string->via.str.ptr, string->via.str.size};
}

// ---- Reading ----

static const td_unused_field *find_unused(const td_fields *fields, td_text name)
{
    for (size_t i = 0; i < TD_COUNT(fields->unused); i++) {
        for (const td_unused_field *field = fields->unused[i]; field && field->name; field++) {
            if (td_text_equals(name, field->name)) {
                return field;
            }
        }
    }
    return NULL;
}

static bool asks_for_nothing(const msgpack_object *value, const char *usual)
{
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return !value->via.boolean;
    case MSGPACK_OBJECT_STR:
        return value->via.str.size == 0 ||
               (usual && value->via.str.size == strlen(usual) &&
                strncasecmp(value->via.str.ptr, usual, strlen(usual)) == 0);
    case MSGPACK_OBJECT_ARRAY:
        return value->via.array.size == 0 ||
               (value->via.array.size == 1 && asks_for_nothing(value->via.array.ptr, usual));
    default:
        return false;
    }
}

static td_reading reading_for(td_http_request *request)
{
    return (td_reading){.arena = &request->arena, .takes_whole_reals = true};
}

td_status td_read_field(void *field, td_http_request *request, const td_param *param,
                        const msgpack_object *value, td_error *error)
{
    const td_reading reading = reading_for(request);

    return td_param_readers[param->type].read(&(td_argument){param, value, field, &reading}, error);
}

td_status td_read_fields(void *target, td_http_request *request, const td_fields *fields,
                         const msgpack_object *map, td_error *error)
{
    const td_reading reading = reading_for(request);
    msgpack_object_map used = {
        .ptr = td_arena_alloc(&request->arena, map->via.map.size, sizeof *used.ptr),
    };

    if (!used.ptr) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        const td_unused_field *unused = find_unused(fields, text_in(&pair->key));

        if (td_is_absent(&pair->val)) {
            continue;
        }
        if (!unused) {
            used.ptr[used.size++] = *pair;
        } else if (unused->refusal && !asks_for_nothing(&pair->val, unused->usual)) {
            return td_fail(error, TD_UNSUPPORTED, "%s is set, but %s", unused->name,
                           unused->refusal);
        }
    }
    return td_params_read(target, &reading, &fields->signature,
                          &(msgpack_object){MSGPACK_OBJECT_MAP, .via.map = used}, error);
}

td_status td_read_inner_fields(void *target, td_http_request *request, const td_fields *fields,
                               const char *name, const msgpack_object *value, td_error *error)
{
    static const msgpack_object empty = {.type = MSGPACK_OBJECT_MAP};

    if (value->type != MSGPACK_OBJECT_MAP && !td_is_absent(value)) {
        return td_refuse_type(name, value, "an object", error);
    }
    return td_read_fields(target, request, fields, td_is_absent(value) ? &empty : value, error)
               ? td_error_prefix(error, "%s", name)
               : TD_OK;
}

td_status td_refuse_type(const char *name, const msgpack_object *value, const char *expected,
                         td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", name, td_value_type(value),
                   expected);
}

// ---- Errors ----

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_given(const td_http_request *request, td_text name)
{
    const msgpack_object_map map = request->fields.via.map;

    for (size_t i = 0; i < map.size; i++) {
        const td_text key = text_in(&map.ptr[i].key);

        if (key.size == name.size && memcmp(key.data, name.data, name.size) == 0) {
            return !td_is_absent(&map.ptr[i].val);
        }
    }
    return false;
}

static bool rename_argument(td_http_request *request, td_text name)
{
    const td_error cause = request->error;

    for (const td_field_alias *alias = request->route->aliases; alias && alias->field; alias++) {
        if (td_text_equals(name, alias->argument) && is_given(request, td_text_of(alias->field))) {
            td_error_set(&request->error, cause.status, "%s%s", alias->field,
                         cause.message + name.size);
            return true;
        }
    }
    return false;
}

td_text td_field_at_fault(td_http_request *request)
{
    const td_status status = request->error.status;
    const char *message = request->error.message;
    const td_text name = {message, strspn(message, NAME_CHARACTERS)};

    if (request->fields.type != MSGPACK_OBJECT_MAP) {
        return (td_text){0};
    }
    if (request->lacks_model) {
        return td_text_of("model");
    }
    if (starts_with(message, TD_UNKNOWN_ARGUMENT)) {
        message += strlen(TD_UNKNOWN_ARGUMENT);
        return (td_text){message, strcspn(message, "'")};
    }
    const bool is_about_field =
        (status == TD_INVALID_ARGUMENT || status == TD_UNSUPPORTED || status == TD_TOO_LARGE) &&
        (starts_with(message + name.size, " is required") || is_given(request, name) ||
         rename_argument(request, name));

    return is_about_field ? (td_text){message, strspn(message, NAME_CHARACTERS "[].")}
                          : (td_text){0};
}
