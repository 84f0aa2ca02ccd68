// Reads and writes the header of a .npy file.
#include "clients/cli/op/npy.h"

#include <ctype.h>
#include <stdio.h>

#include "proto/wire/message.h"

#define MAGIC_SIZE (sizeof TD_NPY_MAGIC - 1)
#define ALIGNMENT 64

// The part of the header that has not been read.
typedef struct {
    const char *at;
    const char *end;
} scanner;

static bool take(scanner *in, const char *word)
{
    while (in->at < in->end && isspace((unsigned char)*in->at)) {
        in->at++;
    }
    const size_t size = strlen(word);
    const bool found = (size_t)(in->end - in->at) >= size && memcmp(in->at, word, size) == 0;
    in->at += found ? size : 0;
    return found;
}

static bool take_string(td_text *text, scanner *in)
{
    if (!take(in, "'") && !take(in, "\"")) {
        return false;
    }
    const char *close = memchr(in->at, in->at[-1], (size_t)(in->end - in->at));
    if (close) {
        *text = (td_text){in->at, (size_t)(close - in->at)};
        in->at = close + 1;
    }
    return close != NULL;
}

static bool take_count(int64_t *count, scanner *in)
{
    take(in, "");
    const char *start = in->at;

    for (*count = 0; in->at < in->end && isdigit((unsigned char)*in->at); in->at++) {
        if (__builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, *in->at - '0', count)) {
            return false;
        }
    }
    return in->at > start;
}

static td_status fail_header(td_error *error, const char *expected)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "its .npy header is damaged: expected %s", expected);
}

static const char *name_of_kind(char kind)
{
    switch (kind) {
    case 'c':
        return "complex numbers";
    case 'f':
        return "long doubles";
    case 'u':
        return "uint64";
    case 'O':
        return "pickled Python objects";
    case 'S':
    case 'U':
        return "strings";
    case 'M':
    case 'm':
        return "dates or durations";
    case 'V':
        return "raw bytes, as which numpy saves bfloat16 (that needs .safetensors)";
    default:
        return "an unknown type";
    }
}

static td_status read_type(td_array *array, scanner *in, td_error *error)
{
    td_text name;
    int64_t size;

    if (take(in, "[")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "it holds a structured array; save each field as an array of its own");
    }
    if (!take_string(&name, in) || name.size == 0) {
        return fail_header(error, "a type after 'descr'");
    }
    scanner type = {name.data, name.data + name.size};
    array->is_big_endian = take(&type, ">");
    if (!array->is_big_endian && !take(&type, "<") && !take(&type, "|")) {
        take(&type, "=");
    }
    const char kind = type.at < type.end ? *type.at++ : '\0';
    if (!take_count(&size, &type) || type.at < type.end ||
        !td_array_set_type(array, kind, (size_t)size)) {
        return td_fail(error, TD_UNSUPPORTED,
                       "its type '%.*s' is %s; convert it with astype to a float of up to 64 bits, "
                       "a signed integer or bool",
                       TD_QUOTED(name), name_of_kind(kind));
    }
    return TD_OK;
}

static td_status read_shape(td_shape *shape, scanner *in, td_error *error)
{
    if (!take(in, "(")) {
        return fail_header(error, "a tuple after 'shape'");
    }
    for (shape->rank = 0; !take(in, ")"); shape->rank++) {
        if (shape->rank == TD_MAX_RANK) {
            return td_fail(error, TD_UNSUPPORTED, "it has more than %d axes; reshape it",
                           TD_MAX_RANK);
        }
        if (!take_count(&shape->dims[shape->rank], in)) {
            return fail_header(error, "whole numbers in 'shape'");
        }
        take(in, "L"); // Python 2's long integers
        take(in, ",");
    }
    return TD_OK;
}

static td_status read_header(td_array *array, scanner in, td_error *error)
{
    bool has_order = false;
    bool has_shape = false;
    td_text key;

    if (!take(&in, "{")) {
        return fail_header(error, "a dict");
    }
    while (!take(&in, "}")) {
        if (!take_string(&key, &in) || !take(&in, ":")) {
            return fail_header(error, "a key and a colon");
        }
        if (td_text_equals(key, "descr")) {
            TD_TRY(read_type(array, &in, error));
        } else if (td_text_equals(key, "shape")) {
            TD_TRY(read_shape(&array->shape, &in, error));
            has_shape = true;
        } else if (td_text_equals(key, "fortran_order")) {
            array->is_column_major = take(&in, "True");
            has_order = array->is_column_major || take(&in, "False");
        } else {
            return fail_header(error, "no key but 'descr', 'fortran_order' and 'shape'");
        }
        take(&in, ",");
    }
    if (array->dtype == TD_DTYPE_NONE || !has_order || !has_shape) {
        return fail_header(error, "'descr', 'fortran_order' and 'shape'");
    }
    return td_check_shape(array->dtype, &array->shape, error);
}

td_status td_npy_parse(td_array *array, td_text file, td_error *error)
{
    const uint8_t *bytes = (const uint8_t *)file.data;
    const int version = file.size > MAGIC_SIZE ? bytes[MAGIC_SIZE] : 1;
    const size_t length_at = MAGIC_SIZE + 2;
    const size_t header_at = length_at + (version == 1 ? 2 : 4);
    size_t data_at = header_at;

    if (version < 1 || version > 3) {
        return td_fail(error, TD_UNSUPPORTED, "it has .npy version %d; versions 1 to 3 are read",
                       version);
    }
    for (size_t i = length_at; i < TD_MIN(header_at, file.size); i++) {
        data_at += (size_t)bytes[i] << 8 * (i - length_at);
    }
    if (data_at > file.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the file is cut short, within its header");
    }
    *array = (td_array){.bytes = file.data + data_at};
    TD_TRY(read_header(array, (scanner){file.data + header_at, array->bytes}, error));

    const int64_t has = (int64_t)(file.size - data_at);
    const int64_t needs =
        td_count_between(&array->shape, 0, array->shape.rank) * (int64_t)array->item_size;
    if (has < needs) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the file is cut short: it has %s of its %s bytes of data",
                       td_count_text(has).text, td_count_text(needs).text);
    }
    if (has > needs) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s bytes follow its array; save each array in a file of its own",
                       td_count_text(has - needs).text);
    }
    return TD_OK;
}

td_status td_npy_header(td_buffer *out, const tensord_tensor *tensor, td_error *error)
{
    static const char *const types[TENSORD_BOOL8 + 1] = {
        [TENSORD_F64] = "<f8",   [TENSORD_F32] = "<f4", [TENSORD_F16] = "<f2",
        [TENSORD_I64] = "<i8",   [TENSORD_I32] = "<i4", [TENSORD_U8] = "|u1",
        [TENSORD_BOOL8] = "|b1",
    };
    const size_t header_at = MAGIC_SIZE + 4;
    char text[5 * ALIGNMENT];

    if (!types[tensor->dtype]) {
        return td_fail(error, TD_UNSUPPORTED, ".npy has no %s; write a .safetensors file instead",
                       tensord_dtype_name(tensor->dtype));
    }
    int size = snprintf(text, sizeof text, "{'descr': '%s', 'fortran_order': False, 'shape': (",
                        types[tensor->dtype]);
    for (int axis = 0; axis < tensor->rank; axis++) {
        size += snprintf(text + size, sizeof text - (size_t)size, "%lld, ",
                         (long long)tensor->shape[axis]);
    }
    const size_t length = TD_ROUND_UP(header_at + (size_t)size + 3, ALIGNMENT) - header_at;
    snprintf(text + size, sizeof text - (size_t)size, "%-*s\n", (int)length - size - 1, ")}");

    td_buffer_append(out, TD_NPY_MAGIC, MAGIC_SIZE);
    td_buffer_append(out, (uint8_t[]){1, 0, length & 0xFF, length >> 8}, 4);
    td_buffer_append(out, text, length);
    return out->failed ? td_fail_memory(error) : TD_OK;
}
