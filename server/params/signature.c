// Matches a map of arguments to a method's parameters, and describes those.
#include "server/params/signature.h"

#include <stdio.h>

#include "proto/wire/message.h"
#include "server/params/param_types.h"

// The parameter at `index`, counting through the tables, or NULL past the last.
static const td_param *param_at(size_t *offset, const td_signature *signature, size_t index)
{
    for (size_t i = 0; i < TD_COUNT(signature->tables); i++) {
        const td_param_table *table = &signature->tables[i];
        if (index < table->count) {
            *offset = table->offset + table->rows[index].offset;
            return &table->rows[index];
        }
        index -= table->count;
    }
    return NULL;
}

static td_status refuse_unknown(const td_signature *signature, td_text name, td_error *error)
{
    char known[sizeof error->message - 128] = "";
    const td_param *param;
    size_t offset;
    size_t used = 0;

    for (size_t i = 0; (param = param_at(&offset, signature, i)) && used < sizeof known; i++) {
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i > 0 ? ", " : "",
                                 param->name);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, TD_UNKNOWN_ARGUMENT "%.*s'; the method takes %s",
                   TD_QUOTED(name), known);
}

typedef struct {
    const td_signature *signature;
    char *target;
    const td_reading *reading;
    uint64_t named; // a bit for each parameter that a key has named
    uint64_t given; // and for each whose value was not nil
} params_reader;

static td_status read_pair(params_reader *reader, const msgpack_object_kv *pair, td_error *error)
{
    const td_param *param;
    td_text name;
    size_t offset;
    size_t index = 0;

    if (!td_value_text(&name, &pair->key)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "an argument's name is %s, expected a string",
                       td_value_type(&pair->key));
    }
    while ((param = param_at(&offset, reader->signature, index)) &&
           !td_text_equals(name, param->name)) {
        index++;
    }
    if (!param) {
        return refuse_unknown(reader->signature, name, error);
    }
    if (reader->named >> index & 1) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice", param->name);
    }
    reader->named |= 1ull << index;
    if (pair->val.type == MSGPACK_OBJECT_NIL) {
        return TD_OK;
    }
    reader->given |= 1ull << index;
    const td_argument argument = {param, &pair->val, reader->target + offset, reader->reading};
    return td_param_readers[param->type].read(&argument, error);
}

static void set_fallback(void *field, const td_param *param)
{
    if (param->type == TD_TYPE_BOOL) {
        *(bool *)field = param->fallback != 0;
    } else if (param->type == TD_TYPE_INT) {
        *(int64_t *)field = (int64_t)param->fallback;
    } else if (param->type == TD_TYPE_REAL) {
        *(double *)field = param->fallback;
    }
}

td_status td_params_read(void *target, const td_reading *reading, const td_signature *signature,
                         const msgpack_object *map, td_error *error)
{
    params_reader reader = {.signature = signature, .target = target, .reading = reading};
    const td_param *param;
    size_t offset;

    for (size_t i = 0; map && i < map->via.map.size; i++) {
        TD_TRY(read_pair(&reader, &map->via.map.ptr[i], error));
    }
    for (size_t i = 0; (param = param_at(&offset, signature, i)); i++) {
        if (reader.given >> i & 1) {
            continue;
        }
        if (param->required) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is required", param->name);
        }
        set_fallback(reader.target + offset, param);
    }
    return TD_OK;
}

static void pack_number(td_buffer *out, const td_param *param, double number)
{
    if (param->type == TD_TYPE_INT) {
        td_pack_int(out, (int64_t)number);
    } else {
        td_pack_double(out, number);
    }
}

static void describe_number(td_record *fields, const td_param *param)
{
    if (param->fallback >= param->min) {
        pack_number(td_pack_key(fields, "default"), param, param->fallback);
    }
    if (param->min > -TD_NO_MAX) {
        pack_number(td_pack_key(fields, param->above_min ? "above" : "min"), param, param->min);
    }
    if (param->max < TD_NO_MAX) {
        pack_number(td_pack_key(fields, "max"), param, param->max);
    }
}

static void describe_choices(td_record *fields, const td_param *param)
{
    size_t count = 0;

    while (param->choices[count]) {
        count++;
    }
    if (param->type == TD_TYPE_CHOICE) {
        td_pack_string(td_pack_key(fields, "default"), param->choices[0]);
    }
    td_pack_array(td_pack_key(fields, "choices"), count);
    for (size_t i = 0; i < count; i++) {
        td_pack_string(fields->out, param->choices[i]);
    }
}

static void describe_param(td_buffer *out, const td_param *param)
{
    td_record fields = td_pack_record(out);

    td_pack_string(td_pack_key(&fields, "name"), param->name);
    td_pack_string(td_pack_key(&fields, "type"), td_param_readers[param->type].name);
    td_pack_bool(td_pack_key(&fields, "required"), param->required);
    td_pack_string(td_pack_key(&fields, "help"), param->help);
    if (param->type == TD_TYPE_BOOL) {
        td_pack_bool(td_pack_key(&fields, "default"), param->fallback != 0);
    } else if (param->type == TD_TYPE_INT || param->type == TD_TYPE_REAL) {
        describe_number(&fields, param);
    } else if (param->choices) {
        describe_choices(&fields, param);
    }
    if (param->max_items > 0) {
        td_pack_uint(td_pack_key(&fields, "max_items"), param->max_items);
    }
}

void td_params_describe(td_buffer *out, const td_signature *signature)
{
    size_t count = 0;
    size_t offset;

    while (param_at(&offset, signature, count)) {
        count++;
    }
    td_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        describe_param(out, param_at(&offset, signature, i));
    }
}
