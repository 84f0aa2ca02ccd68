// A parser for safetensors files. It reads only the header.
//
// A file is a little-endian u64, that many bytes of JSON, and the tensors' bytes, which the header
// must account for exactly once. Link with Jansson.
#ifndef TD_CORE_SAFETENSORS_H
#define TD_CORE_SAFETENSORS_H

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"
#include "proto/core/base.h"
#include "proto/core/dtype.h"
#include "proto/core/json.h"
#include "proto/core/status.h"

#define TD_SAFETENSORS_PREFIX 8 // the bytes that give the header's size
#define TD_SAFETENSORS_MAX_HEADER 100000000
#define TD_SAFETENSORS_MAX_RANK 8

typedef struct {
    const char *name;
    td_dtype dtype;         // TD_DTYPE_NONE for a type of the format that td_dtype lacks
    const char *dtype_name; // as the format spells it, such as "BF16"
    int rank;
    int64_t shape[TD_SAFETENSORS_MAX_RANK];
    const void *data; // only from td_safetensors_parse: inside its bytes, at any alignment
    size_t size;      // in bytes
    size_t offset;    // from the end of the header
} td_safetensor;

// It owns all but the tensors' data, until td_safetensors_free.
typedef struct {
    td_safetensor *tensors; // sorted by name
    size_t count;
    const json_t *metadata; // an object of strings, or NULL
    json_t *header;
} td_safetensors;

// ---- The parser's own helpers ----

// Sets the tensor's type, and returns the bits in one element, or 0 for an unknown type.
static inline unsigned td_safetensor_read_dtype(td_safetensor *tensor, const char *name)
{
    static const struct {
        const char *name;
        unsigned bits;
        td_dtype dtype;
    } types[] = {
        {"F64", 64, TD_F64},
        {"F32", 32, TD_F32},
        {"F16", 16, TD_F16},
        {"BF16", 16, TD_BF16},
        {"I64", 64, TD_I64},
        {"I32", 32, TD_I32},
        {"U8", 8, TD_U8},
        {"BOOL", 8, TD_BOOL},
        {"I16", 16, TD_DTYPE_NONE},
        {"I8", 8, TD_DTYPE_NONE},
        {"U64", 64, TD_DTYPE_NONE},
        {"U32", 32, TD_DTYPE_NONE},
        {"U16", 16, TD_DTYPE_NONE},
        {"C64", 64, TD_DTYPE_NONE},
        {"F8_E4M3", 8, TD_DTYPE_NONE},
        {"F8_E4M3FNUZ", 8, TD_DTYPE_NONE},
        {"F8_E5M2", 8, TD_DTYPE_NONE},
        {"F8_E5M2FNUZ", 8, TD_DTYPE_NONE},
        {"F8_E8M0", 8, TD_DTYPE_NONE},
        {"F6_E2M3", 6, TD_DTYPE_NONE},
        {"F6_E3M2", 6, TD_DTYPE_NONE},
        {"F4", 4, TD_DTYPE_NONE},
    };

    for (size_t i = 0; i < TD_COUNT(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            tensor->dtype = types[i].dtype;
            tensor->dtype_name = types[i].name;
            return types[i].bits;
        }
    }
    return 0;
}

static inline bool td_safetensor_is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

// Sets the tensor's shape and size.
static inline td_status td_safetensor_read_shape(td_safetensor *tensor, const json_t *shape,
                                                 uint64_t bits, td_error *error)
{
    if (!json_is_array(shape)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it has no shape");
    }
    if (json_array_size(shape) > TD_SAFETENSORS_MAX_RANK) {
        return td_fail(error, TD_UNSUPPORTED, "it has rank %zu; the limit is %d",
                       json_array_size(shape), TD_SAFETENSORS_MAX_RANK);
    }
    tensor->rank = (int)json_array_size(shape);

    // An empty axis is left out of the product, so that no stride overflows either.
    bool empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const json_t *length = json_array_get(shape, (size_t)axis);
        if (!td_safetensor_is_count(length)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "axis %d of its shape is not a whole number of 0 or more", axis);
        }
        tensor->shape[axis] = json_integer_value(length);
        if (tensor->shape[axis] == 0) {
            empty = true;
        } else if (__builtin_mul_overflow(bits, tensor->shape[axis], &bits)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "its shape is too large for any file");
        }
    }
    if (!empty && bits % 8 != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its %s elements do not fill whole bytes",
                       tensor->dtype_name);
    }
    tensor->size = empty ? 0 : bits / 8;
    return TD_OK;
}

// Sets everything but the tensor's name and data.
static inline td_status td_safetensor_read(td_safetensor *tensor, const json_t *entry,
                                           td_error *error)
{
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!dtype) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it has no dtype");
    }
    const unsigned bits = td_safetensor_read_dtype(tensor, dtype);
    if (bits == 0) {
        return td_fail(error, TD_UNSUPPORTED, "its dtype '%.40s' is unknown", dtype);
    }
    TD_TRY(td_safetensor_read_shape(tensor, json_object_get(entry, "shape"), bits, error));

    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !td_safetensor_is_count(begin) ||
        !td_safetensor_is_count(end) || json_integer_value(begin) > json_integer_value(end)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its data_offsets are not a [begin, end] pair");
    }
    const int64_t span = json_integer_value(end) - json_integer_value(begin);
    if ((uint64_t)span != tensor->size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "its data_offsets span %s bytes, but its shape and dtype need %s",
                       td_count_text(span).text, td_count_text((int64_t)tensor->size).text);
    }
    tensor->offset = (size_t)json_integer_value(begin);
    return TD_OK;
}

static inline td_status td_safetensors_read_metadata(td_safetensors *file, json_t *metadata,
                                                     td_error *error)
{
    const char *key;
    json_t *value;

    if (json_is_null(metadata)) {
        return TD_OK;
    }
    if (!json_is_object(metadata)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "__metadata__ is not an object");
    }
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "'%.200s' in __metadata__ is not a string",
                           key);
        }
    }
    file->metadata = metadata;
    return TD_OK;
}

static inline td_status td_safetensors_read_header(td_safetensors *file, const char *text,
                                                   size_t size, td_error *error)
{
    json_error_t cause;
    const char *name;
    json_t *entry;

    if (td_json_parse(&file->header, (td_text){text, size}, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL,
                      &cause) == TD_OUT_OF_MEMORY) {
        return td_fail_memory(error);
    }
    if (!file->header) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the header is not valid JSON: %s", cause.text);
    }
    if (!json_is_object(file->header)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the header is not a JSON object");
    }
    file->tensors = TD_NEW(td_safetensor, json_object_size(file->header));
    if (!file->tensors) {
        return td_fail_memory(error);
    }
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            TD_TRY(td_safetensors_read_metadata(file, entry, error));
            continue;
        }
        td_safetensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        if (td_safetensor_read(tensor, entry, error) != TD_OK) {
            return td_error_prefix(error, "tensor '%.200s'", name);
        }
    }
    return TD_OK;
}

static inline int td_safetensor_by_offset(const void *left, const void *right)
{
    const td_safetensor *a = (const td_safetensor *)left;
    const td_safetensor *b = (const td_safetensor *)right;

    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->size > b->size) - (a->size < b->size);
}

static inline int td_safetensor_by_name(const void *left, const void *right)
{
    return strcmp(((const td_safetensor *)left)->name, ((const td_safetensor *)right)->name);
}

// Checks that the tensors tile the `size` bytes that follow the header.
static inline td_status td_safetensors_place(td_safetensors *file, uint64_t size, td_error *error)
{
    size_t end = 0;

    qsort(file->tensors, file->count, sizeof *file->tensors, td_safetensor_by_offset);
    for (size_t i = 0; i < file->count; i++) {
        const td_safetensor *tensor = &file->tensors[i];
        if (tensor->offset < end) {
            return td_fail(error, TD_INVALID_ARGUMENT, "tensors '%.200s' and '%.200s' overlap",
                           tensor[-1].name, tensor->name);
        }
        if (tensor->offset > end) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the %s bytes before tensor '%.200s' belong to no tensor",
                           td_count_text((int64_t)(tensor->offset - end)).text, tensor->name);
        }
        end += tensor->size;
    }
    if (end > size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the file is cut short: it has %s of its %s bytes of tensor data",
                       td_count_text((int64_t)size).text, td_count_text((int64_t)end).text);
    }
    if (end < size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the last %s bytes belong to no tensor",
                       td_count_text((int64_t)(size - end)).text);
    }
    qsort(file->tensors, file->count, sizeof *file->tensors, td_safetensor_by_name);
    return TD_OK;
}

// ---- The interface ----

static inline void td_safetensors_free(td_safetensors *file)
{
    td_free(file->tensors);
    json_decref(file->header);
    memset(file, 0, sizeof *file);
}

// `start` has the file's first TD_SAFETENSORS_PREFIX bytes, if it has that many.
static inline td_status td_safetensors_header_size(size_t *size, const void *start,
                                                   uint64_t file_size, td_error *error)
{
    uint64_t header_size = 0;

    if (file_size < TD_SAFETENSORS_PREFIX) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the file is cut short: it has %d bytes, too few for a header",
                       (int)file_size);
    }
    for (size_t i = 0; i < TD_SAFETENSORS_PREFIX; i++) {
        header_size |= (uint64_t)((const uint8_t *)start)[i] << (8 * i);
    }

    const uint64_t rest = file_size - TD_SAFETENSORS_PREFIX;
    if (header_size > TD_SAFETENSORS_MAX_HEADER) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "this is not a safetensors file: it starts with a header size of %llu "
                       "bytes, and the format allows 100 MB",
                       (unsigned long long)header_size);
    }
    if (header_size > rest) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the file is cut short: it has %s of its header's %s bytes",
                       td_count_text((int64_t)rest).text, td_count_text((int64_t)header_size).text);
    }
    *size = (size_t)header_size;
    return TD_OK;
}

// Parses and checks a header that `data_size` bytes follow. Nothing is left to free after a
// failure.
static inline td_status td_safetensors_parse_header(td_safetensors *file, td_text header,
                                                    uint64_t data_size, td_error *error)
{
    memset(file, 0, sizeof *file);

    td_status status = td_safetensors_read_header(file, header.data, header.size, error);
    if (status == TD_OK) {
        status = td_safetensors_place(file, data_size, error);
    }
    if (status != TD_OK) {
        td_safetensors_free(file);
    }
    return status;
}

// The same for a whole file that is in memory.
static inline td_status td_safetensors_parse(td_safetensors *file, const void *bytes, size_t size,
                                             td_error *error)
{
    td_text header;

    memset(file, 0, sizeof *file);
    TD_TRY(td_safetensors_header_size(&header.size, bytes, size, error));
    header.data = (const char *)bytes + TD_SAFETENSORS_PREFIX;
    TD_TRY(td_safetensors_parse_header(file, header, size - TD_SAFETENSORS_PREFIX - header.size,
                                       error));
    for (size_t i = 0; i < file->count; i++) {
        file->tensors[i].data = header.data + header.size + file->tensors[i].offset;
    }
    return TD_OK;
}

// The tensor with exactly this name, or NULL.
static inline const td_safetensor *td_safetensors_find(const td_safetensors *file, const char *name)
{
    const td_safetensor key = {.name = name};

    if (file->count == 0) {
        return NULL;
    }
    return (const td_safetensor *)bsearch(&key, file->tensors, file->count, sizeof key,
                                          td_safetensor_by_name);
}

#endif
