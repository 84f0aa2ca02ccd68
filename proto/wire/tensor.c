// Reads and packs tensors.
#include "proto/wire/tensor.h"

#include <stdio.h>

#include "proto/wire/message.h"

// ---- Reading ----

typedef struct {
    char text[96];
} key_list;

static key_list list_keys(const char *const *keys, size_t count)
{
    key_list list = {""};
    size_t used = 0;

    for (size_t i = 0; i < count && used < sizeof list.text; i++) {
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s",
                                 i > 0 ? ", " : "", keys[i]);
    }
    return list;
}

td_status td_fields_read(const msgpack_object **values, const char *const *keys, size_t count,
                         const msgpack_object *map, td_key_rule rule, td_error *error)
{
    uint64_t seen = 0;

    if (!map || map->type != MSGPACK_OBJECT_MAP) {
        return td_fail(error, TD_INVALID_ARGUMENT, "got %s, expected a map {%s}",
                       map ? td_value_type(map) : "nil", list_keys(keys, count).text);
    }
    for (size_t i = 0; i < count; i++) {
        values[i] = NULL;
    }
    for (size_t i = 0; i < map->via.map.size; i++) {
        const msgpack_object_kv *pair = &map->via.map.ptr[i];
        td_text key;
        size_t index = 0;

        if (!td_value_text(&key, &pair->key)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "a key is %s, expected a string",
                           td_value_type(&pair->key));
        }
        while (index < count && !td_text_equals(key, keys[index])) {
            index++;
        }
        if (index == count && rule == TD_SKIP_UNKNOWN) {
            continue;
        }
        if (index == count) {
            return td_fail(error, TD_INVALID_ARGUMENT, "unknown key '%.*s'; the keys are %s",
                           TD_QUOTED(key), list_keys(keys, count).text);
        }
        if (seen >> index & 1) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is given twice", keys[index]);
        }
        seen |= 1ull << index;
        values[index] = pair->val.type == MSGPACK_OBJECT_NIL ? NULL : &pair->val;
    }
    return TD_OK;
}

static td_status refuse(const msgpack_object *value, const char *name, const char *expected,
                        td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", name,
                   value ? td_value_type(value) : "missing", expected);
}

td_status td_integers_read(td_shape *integers, const msgpack_object *value, const char *name,
                           td_error *error)
{
    if (!value || value->type != MSGPACK_OBJECT_ARRAY) {
        return refuse(value, name, "a list of integers", error);
    }
    const msgpack_object_array list = value->via.array;
    if (list.size > TD_MAX_RANK) {
        return td_fail(error, TD_TOO_LARGE,
                       "%s has %s items; a tensor has at most %d axes (max_rank)", name,
                       td_count_text(list.size).text, TD_MAX_RANK);
    }
    *integers = (td_shape){.rank = (int)list.size};
    for (size_t i = 0; i < list.size; i++) {
        if (!td_value_int(&integers->dims[i], &list.ptr[i])) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s[%zu] is %s, expected a 64-bit signed integer", name, i,
                           list.ptr[i].type == MSGPACK_OBJECT_POSITIVE_INTEGER
                               ? "too large"
                               : td_value_type(&list.ptr[i]));
        }
    }
    return TD_OK;
}

static td_status read_dtype(td_dtype *dtype, const msgpack_object *value, td_error *error)
{
    static const char expected[] = "f64, f32, f16, bf16, i64, i32, u8 or bool";
    td_text name;

    if (!td_value_text(&name, value)) {
        return refuse(value, "dtype", expected, error);
    }
    for (*dtype = TD_F64; *dtype <= TD_BOOL; ++*dtype) {
        if (td_text_equals(name, td_dtype_name(*dtype))) {
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "dtype is '%.*s', expected %s", TD_QUOTED(name),
                   expected);
}

static td_status read_size(uint64_t *size, const msgpack_object *value, const char *name,
                           td_error *error)
{
    if (value && value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %lld, expected at least 0", name,
                       (long long)value->via.i64);
    }
    if (!value || value->type != MSGPACK_OBJECT_POSITIVE_INTEGER) {
        return refuse(value, name, "a number of bytes", error);
    }
    *size = value->via.u64;
    return TD_OK;
}

static td_status read_span(td_payload *span, const msgpack_object *value, td_key_rule rule,
                           td_error *error)
{
    static const char *const keys[] = {"region", "offset", "length"};
    const msgpack_object *fields[TD_COUNT(keys)];

    span->form = TD_PAYLOAD_SHARED;
    TD_TRY(td_fields_read(fields, keys, TD_COUNT(keys), value, rule, error));
    if (!td_value_text(&span->region, fields[0])) {
        return refuse(fields[0], "region", "a name", error);
    }
    if (fields[1]) {
        TD_TRY(read_size(&span->offset, fields[1], "offset", error));
    }
    return read_size(&span->size, fields[2], "length", error);
}

td_status td_payload_read(td_payload *payload, const msgpack_object *value, td_key_rule rule,
                          td_error *error)
{
    td_text bytes;

    *payload = (td_payload){0};
    if (!value) {
        return TD_OK;
    }
    // Packers that predate bin send bytes as str.
    if (td_value_text(&bytes, value)) {
        *payload = (td_payload){TD_PAYLOAD_INLINE, .size = bytes.size, .bytes = bytes.data};
        return TD_OK;
    }
    if (value->type != MSGPACK_OBJECT_MAP) {
        return refuse(value, "data", "bytes or a span {region, offset, length}", error);
    }
    return read_span(payload, value, rule, error);
}

td_status td_wire_tensor_read(td_wire_tensor *tensor, const msgpack_object *value, td_key_rule rule,
                              td_error *error)
{
    static const char *const keys[] = {"dtype", "shape", "data"};
    const msgpack_object *fields[TD_COUNT(keys)];

    TD_TRY(td_fields_read(fields, keys, TD_COUNT(keys), value, rule, error));
    tensor->fingerprint = NULL;
    TD_TRY(read_dtype(&tensor->dtype, fields[0], error));
    TD_TRY(td_integers_read(&tensor->shape, fields[1], "shape", error));
    TD_TRY(td_check_shape(tensor->dtype, &tensor->shape, error));
    return td_payload_read(&tensor->data, fields[2], rule, error);
}

td_status td_wire_tensor_check_data(const td_wire_tensor *tensor, td_error *error)
{
    const size_t size =
        td_tensor_bytes(&(td_tensor){.dtype = tensor->dtype, .shape = tensor->shape});

    if (tensor->data.form == TD_PAYLOAD_NONE) {
        return refuse(NULL, "data", "the tensor's bytes", error);
    }
    if (tensor->data.size != size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "data has %s bytes; shape %s of %s needs %s",
                       td_count_text((int64_t)TD_MIN(tensor->data.size, INT64_MAX)).text,
                       td_shape_text(&tensor->shape).text, td_dtype_name(tensor->dtype),
                       td_count_text((int64_t)size).text);
    }
    return TD_OK;
}

// ---- Packing ----

void td_pack_shape(td_buffer *out, const td_shape *shape)
{
    td_pack_array(out, (size_t)shape->rank);
    for (int axis = 0; axis < shape->rank; axis++) {
        td_pack_int(out, shape->dims[axis]);
    }
}

void td_pack_payload_head(td_buffer *out, const td_payload *payload)
{
    if (payload->form == TD_PAYLOAD_INLINE) {
        msgpack_packer packer = td_buffer_packer(out);
        out->failed |= payload->size > UINT32_MAX;
        msgpack_pack_bin(&packer, payload->size);
    } else if (payload->form == TD_PAYLOAD_SHARED) {
        td_record span = td_pack_record(out);
        td_pack_lossy(td_pack_key(&span, "region"), payload->region);
        td_pack_uint(td_pack_key(&span, "offset"), payload->offset);
        td_pack_uint(td_pack_key(&span, "length"), payload->size);
    } else {
        td_pack_nil(out);
    }
}

void td_pack_tensor_head(td_buffer *out, const td_wire_tensor *tensor)
{
    td_record fields = td_pack_record(out);

    td_pack_string(td_pack_key(&fields, "dtype"), td_dtype_name(tensor->dtype));
    td_pack_shape(td_pack_key(&fields, "shape"), &tensor->shape);
    if (tensor->fingerprint) {
        td_pack_string(td_pack_key(&fields, "fingerprint"), tensor->fingerprint);
    }
    if (tensor->data.form != TD_PAYLOAD_NONE) {
        td_pack_payload_head(td_pack_key(&fields, "data"), &tensor->data);
    }
}

static void append_bytes(td_buffer *out, const td_payload *payload)
{
    if (payload->form == TD_PAYLOAD_INLINE) {
        td_buffer_append(out, payload->bytes, payload->size);
    }
}

void td_pack_payload(td_buffer *out, const td_payload *payload)
{
    td_pack_payload_head(out, payload);
    append_bytes(out, payload);
}

void td_pack_tensor(td_buffer *out, const td_wire_tensor *tensor)
{
    td_pack_tensor_head(out, tensor);
    append_bytes(out, &tensor->data);
}
