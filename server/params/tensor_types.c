// Reads the values that tensor calls take. Only their form is checked here: what they mean, the
// engine knows.
#include "server/params/tensor_types.h"

#include "proto/wire/message.h"

// ---- Lists ----

typedef td_status item_reader(void *item, const msgpack_object *value, const td_reading *reading,
                              td_error *error);

typedef struct {
    item_reader *read;
    size_t size;
    size_t max_items;
    const char *plural; // for a message
} item_type;

// NULL is an empty list. `items` is the address of a pointer.
static td_status read_list(void *items, size_t *count, const item_type *type,
                           const msgpack_object *list, const char *name, const td_reading *reading,
                           td_error *error)
{
    if (list && list->type != MSGPACK_OBJECT_ARRAY) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected a list of %s", name,
                       td_value_type(list), type->plural);
    }
    *count = list ? list->via.array.size : 0;
    if (*count == 0) {
        return TD_OK;
    }
    TD_TRY(td_check_item_count(name, *count, type->max_items, error));

    char *room = td_arena_alloc(reading->arena, *count, type->size);
    if (!room) {
        return td_fail_memory(error);
    }
    memcpy(items, &room, sizeof room);
    for (size_t i = 0; i < *count; i++) {
        if (type->read(room + i * type->size, &list->via.array.ptr[i], reading, error) != TD_OK) {
            return td_error_prefix(error, "%s[%zu]", name, i);
        }
    }
    return TD_OK;
}

static td_status refuse(const msgpack_object *value, const char *expected, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "got %s, expected %s", td_value_type(value),
                   expected);
}

static td_status in_argument(td_status status, const td_argument *argument, td_error *error)
{
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s", argument->param->name);
}

static td_status read_name_or_nil(void *item, const msgpack_object *value,
                                  const td_reading *reading, td_error *error)
{
    (void)reading;
    return value->type == MSGPACK_OBJECT_NIL || td_value_text(item, value)
               ? TD_OK
               : refuse(value, "a name or nil", error);
}

static td_status read_names(td_texts *names, const msgpack_object *list, const char *name,
                            const td_reading *reading, td_error *error)
{
    static const item_type type = {read_name_or_nil, sizeof(td_text), TD_MAX_ENDS, "names"};

    return read_list(&names->items, &names->count, &type, list, name, reading, error);
}

td_status td_read_keep(const td_argument *argument, td_error *error)
{
    return read_names(argument->field, argument->value, argument->param->name, argument->reading,
                      error);
}

// ---- Bytes and tensors ----

static td_status find_bytes(td_host_bytes *bytes, const td_payload *payload,
                            const td_reading *reading, td_error *error)
{
    if (payload->form == TD_PAYLOAD_SHARED) {
        return td_span_find(bytes, reading->regions, payload, error);
    }
    if (payload->form == TD_PAYLOAD_INLINE) {
        *bytes =
            (td_host_bytes){(void *)(payload->size > 0 ? payload->bytes : ""), payload->size, NULL};
    }
    return TD_OK;
}

td_status td_read_bytes(const td_argument *argument, td_error *error)
{
    td_payload payload;

    TD_TRY(td_payload_read(&payload, argument->value, TD_REFUSE_UNKNOWN, error));
    return find_bytes(argument->field, &payload, argument->reading, error);
}

static td_status read_tensor(td_input *input, const msgpack_object *value, bool needs_data,
                             const td_reading *reading, td_error *error)
{
    td_wire_tensor tensor;

    TD_TRY(td_wire_tensor_read(&tensor, value, TD_REFUSE_UNKNOWN, error));
    if (tensor.shape.rank > reading->max_rank) {
        return td_fail(error, TD_TOO_LARGE, "shape has %d items; the limit is %d (max_rank)",
                       tensor.shape.rank, reading->max_rank);
    }
    if (needs_data || tensor.data.form != TD_PAYLOAD_NONE) {
        TD_TRY(td_wire_tensor_check_data(&tensor, error));
    }
    *input = (td_input){.form = TD_INPUT_INLINE, .dtype = tensor.dtype, .shape = tensor.shape};
    return find_bytes(&input->bytes, &tensor.data, reading, error);
}

td_status td_read_tensor(const td_argument *argument, td_error *error)
{
    return in_argument(
        read_tensor(argument->field, argument->value, false, argument->reading, error), argument,
        error);
}

// ---- Inputs ----

static td_status read_input(void *item, const msgpack_object *value, const td_reading *reading,
                            td_error *error)
{
    td_input *input = item;

    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return TD_OK;
    case MSGPACK_OBJECT_MAP:
        return read_tensor(input, value, true, reading, error);
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        input->form = TD_INPUT_NAME;
        td_value_text(&input->name, value);
        return TD_OK;
    case MSGPACK_OBJECT_BOOLEAN:
        *input = (td_input){TD_INPUT_NUMBER, .dtype = TD_BOOL, .integer = value->via.boolean};
        return TD_OK;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        *input = (td_input){TD_INPUT_NUMBER, .dtype = TD_F64, .real = value->via.f64};
        return TD_OK;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        *input = (td_input){TD_INPUT_NUMBER, .dtype = TD_I64};
        return td_value_int(&input->integer, value)
                   ? TD_OK
                   : td_fail(error, TD_INVALID_ARGUMENT, "%llu does not fit i64; send it as a real",
                             (unsigned long long)value->via.u64);
    default:
        return refuse(value, "a tensor {dtype, shape, data}, a name, a number or nil", error);
    }
}

static td_status read_inputs(td_inputs *inputs, const msgpack_object *list,
                             const td_reading *reading, td_error *error)
{
    static const item_type type = {read_input, sizeof(td_input), TD_MAX_ENDS, "inputs"};

    return read_list(&inputs->items, &inputs->count, &type, list, "inputs", reading, error);
}

td_status td_read_inputs(const td_argument *argument, td_error *error)
{
    return read_inputs(argument->field, argument->value, argument->reading, error);
}

// ---- Spans for outputs ----

static td_status read_span(void *item, const msgpack_object *value, const td_reading *reading,
                           td_error *error)
{
    (void)reading;
    if (value->type == MSGPACK_OBJECT_NIL) {
        return TD_OK;
    }
    return value->type == MSGPACK_OBJECT_MAP
               ? td_payload_read(item, value, TD_REFUSE_UNKNOWN, error)
               : refuse(value, "a span {region, offset, length}", error);
}

static td_status find_rooms(td_rooms *rooms, const td_reading *reading, td_error *error)
{
    td_host_bytes *bytes = td_arena_alloc(reading->arena, rooms->count, sizeof *bytes);

    if (!bytes) {
        return td_fail_memory(error);
    }
    rooms->bytes = bytes;
    for (size_t i = 0; i < rooms->count; i++) {
        TD_TRY(find_bytes(&bytes[i], &rooms->spans[i], reading, error));
    }
    return TD_OK;
}

td_status td_read_spans(const td_argument *argument, td_error *error)
{
    static const item_type type = {read_span, sizeof(td_payload), TD_MAX_ENDS, "spans"};
    td_rooms *rooms = argument->field;

    TD_TRY(read_list(&rooms->spans, &rooms->count, &type, argument->value, argument->param->name,
                     argument->reading, error));
    return in_argument(find_rooms(rooms, argument->reading, error), argument, error);
}

td_status td_read_span(const td_argument *argument, td_error *error)
{
    td_payload *span = td_arena_alloc(argument->reading->arena, 1, sizeof *span);
    td_rooms *rooms = argument->field;

    if (!span) {
        return td_fail_memory(error);
    }
    *rooms = (td_rooms){.spans = span, .count = 1};
    TD_TRY(in_argument(read_span(span, argument->value, NULL, error), argument, error));
    return in_argument(find_rooms(rooms, argument->reading, error), argument, error);
}

// ---- Attributes ----

static td_status read_input_name(td_text *name, const msgpack_object *map, td_error *error)
{
    static const char *const keys[] = {"input"};
    const msgpack_object *value;

    TD_TRY(td_fields_read(&value, keys, TD_COUNT(keys), map, TD_REFUSE_UNKNOWN, error));
    return td_value_text(name, value)
               ? TD_OK
               : td_fail(error, TD_INVALID_ARGUMENT, "a map must be {input: name}");
}

// Returns whether it is a short list of numbers, with a real among them.
static bool read_reals(td_reals *reals, msgpack_object_array list)
{
    bool has_real = false;

    if (list.size > TD_COUNT(reals->values)) {
        return false;
    }
    for (reals->count = 0; reals->count < (int)list.size; reals->count++) {
        const msgpack_object *item = &list.ptr[reals->count];

        if (!td_value_real(&reals->values[reals->count], item)) {
            return false;
        }
        has_real |= item->type == MSGPACK_OBJECT_FLOAT32 || item->type == MSGPACK_OBJECT_FLOAT64;
    }
    return has_real;
}

static td_status read_attribute(td_given_attribute *given, const msgpack_object *value,
                                td_error *error)
{
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        given->form = TD_GIVEN_BOOL;
        given->integer = value->via.boolean;
        return TD_OK;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        given->form = TD_GIVEN_INTEGER;
        given->is_unsigned = !td_value_int(&given->integer, value);
        given->integer = value->via.i64;
        return TD_OK;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        given->form = TD_GIVEN_REAL;
        given->real = value->via.f64;
        return TD_OK;
    case MSGPACK_OBJECT_STR:
    case MSGPACK_OBJECT_BIN:
        given->form = TD_GIVEN_TEXT;
        td_value_text(&given->text, value);
        return TD_OK;
    case MSGPACK_OBJECT_ARRAY:
        if (read_reals(&given->reals, value->via.array)) {
            given->form = TD_GIVEN_REALS;
            return TD_OK;
        }
        given->form = TD_GIVEN_INTEGERS;
        return td_integers_read(&given->integers, value, "the list", error);
    case MSGPACK_OBJECT_MAP:
        given->form = TD_GIVEN_INPUT;
        return read_input_name(&given->text, value, error);
    default:
        return refuse(value, "a boolean, a number, a string or a list of numbers", error);
    }
}

// NULL is an empty map.
static td_status read_attributes(td_given_attributes *attributes, const msgpack_object *map,
                                 const td_reading *reading, td_error *error)
{
    if (map && map->type != MSGPACK_OBJECT_MAP) {
        return td_fail(error, TD_INVALID_ARGUMENT, "attrs is %s, expected a map",
                       td_value_type(map));
    }
    if (!map || map->via.map.size == 0) {
        return TD_OK;
    }
    TD_TRY(td_check_item_count("attrs", map->via.map.size, TD_MAX_ATTRIBUTES, error));

    td_given_attribute *items = td_arena_alloc(reading->arena, map->via.map.size, sizeof *items);
    if (!items) {
        return td_fail_memory(error);
    }
    attributes->items = items;
    for (size_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        td_given_attribute *given = &items[attributes->count];

        if (!td_value_text(&given->name, &pair->key)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "attrs: a name is %s, expected a string",
                           td_value_type(&pair->key));
        }
        if (pair->val.type == MSGPACK_OBJECT_NIL) {
            continue;
        }
        if (read_attribute(given, &pair->val, error) != TD_OK) {
            return td_error_prefix(error, "attrs: %.*s", TD_QUOTED(given->name));
        }
        attributes->count++;
    }
    return TD_OK;
}

td_status td_read_attributes(const td_argument *argument, td_error *error)
{
    return read_attributes(argument->field, argument->value, argument->reading, error);
}

// ---- Nodes ----

static td_status read_node(void *item, const msgpack_object *value, const td_reading *reading,
                           td_error *error)
{
    static const char *const keys[] = {"op", "inputs", "attrs", "outputs"};
    const msgpack_object *fields[TD_COUNT(keys)];
    td_node *node = item;

    TD_TRY(td_fields_read(fields, keys, TD_COUNT(keys), value, TD_REFUSE_UNKNOWN, error));
    if (!td_value_text(&node->op, fields[0])) {
        return td_fail(error, TD_INVALID_ARGUMENT, "op is %s, expected an op's name",
                       fields[0] ? td_value_type(fields[0]) : "missing");
    }
    TD_TRY(read_inputs(&node->inputs, fields[1], reading, error));
    TD_TRY(read_attributes(&node->attributes, fields[2], reading, error));
    return read_names(&node->outputs, fields[3], "outputs", reading, error);
}

td_status td_read_nodes(const td_argument *argument, td_error *error)
{
    static const item_type type = {read_node, sizeof(td_node), 0, "nodes"};
    td_nodes *nodes = argument->field;

    return read_list(&nodes->items, &nodes->count, &type, argument->value, argument->param->name,
                     argument->reading, error);
}
