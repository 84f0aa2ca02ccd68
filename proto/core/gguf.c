// Checks every length in a GGUF header once, so that its values can then be read without checks.
#include "proto/core/gguf.h"

#define FIRST_READ ((size_t)1 << 20)
#define MAX_RANK 4
#define USUAL_ALIGNMENT 32

typedef enum {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    F32,
    BOOL,
    STRING,
    LIST,
    U64,
    I64,
    F64,
    VALUE_TYPES,
} value_type;

// Of a string, the length that precedes it.
static const uint8_t value_sizes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

static const td_gguf_type tensor_types[] = {
    {TD_GGUF_F32, "F32", 1, 4, TD_F32},
    {TD_GGUF_F16, "F16", 1, 2, TD_F16},
    {TD_GGUF_BF16, "BF16", 1, 2, TD_BF16},
    {TD_GGUF_Q8_0, "Q8_0", 32, 34, TD_DTYPE_NONE},
    {TD_GGUF_Q4_0, "Q4_0", 32, 18, TD_DTYPE_NONE},
    {TD_GGUF_Q4_1, "Q4_1", 32, 20, TD_DTYPE_NONE},
    {TD_GGUF_Q5_0, "Q5_0", 32, 22, TD_DTYPE_NONE},
    {TD_GGUF_Q5_1, "Q5_1", 32, 24, TD_DTYPE_NONE},
    {TD_GGUF_Q4_K, "Q4_K", 256, 144, TD_DTYPE_NONE},
    {TD_GGUF_Q5_K, "Q5_K", 256, 176, TD_DTYPE_NONE},
    {TD_GGUF_Q6_K, "Q6_K", 256, 210, TD_DTYPE_NONE},
};

static const char *const other_tensor_types[] = {
    [9] = "Q8_1",    [10] = "Q2_K",    [11] = "Q3_K",  [15] = "Q8_K",   [16] = "IQ2_XXS",
    [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S", [20] = "IQ4_NL", [21] = "IQ3_S",
    [22] = "IQ2_S",  [23] = "IQ4_XS",  [24] = "I8",    [25] = "I16",    [26] = "I32",
    [27] = "I64",    [28] = "F64",     [29] = "IQ1_M", [34] = "TQ1_0",  [35] = "TQ2_0",
    [39] = "MXFP4",  [40] = "NVFP4",
};

static uint64_t unsigned_at(const char *bytes, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++) {
        value |= (uint64_t)(uint8_t)bytes[i] << 8 * i;
    }
    return value;
}

// ---- Parsing ----

typedef struct {
    td_text start; // of the file
    size_t position;
    uint64_t file_size;
    bool needs_more;
    td_error *error;
} parser;

static td_status skip(parser *self, uint64_t count, size_t item_size)
{
    if (count > (self->file_size - self->position) / item_size) {
        return td_fail(self->error, TD_INVALID_ARGUMENT,
                       "the file is cut short, or damaged: its header runs past its %s bytes",
                       td_count_text((int64_t)self->file_size).text);
    }

    const uint64_t end = self->position + count * item_size;
    if (end > self->start.size) {
        self->needs_more = end <= TD_GGUF_MAX_HEADER;
        return td_fail(self->error, TD_TOO_LARGE, "its header is over %s",
                       td_bytes_text(TD_GGUF_MAX_HEADER).text);
    }
    self->position = (size_t)end;
    return TD_OK;
}

static td_status take_unsigned(uint64_t *value, parser *self, size_t size)
{
    TD_TRY(skip(self, 1, size));
    *value = unsigned_at(self->start.data + self->position - size, size);
    return TD_OK;
}

static td_status take_text(td_text *text, parser *self)
{
    uint64_t size;

    TD_TRY(take_unsigned(&size, self, 8));
    *text = (td_text){self->start.data + self->position, (size_t)size};
    return skip(self, size, 1);
}

static td_status skip_value(parser *self)
{
    uint64_t type;
    uint64_t count = 1;
    td_text text;

    TD_TRY(take_unsigned(&type, self, 4));
    if (type == LIST) {
        TD_TRY(take_unsigned(&type, self, 4));
        TD_TRY(take_unsigned(&count, self, 8));
    }
    if (type == LIST) {
        return td_fail(self->error, TD_UNSUPPORTED, "a list of lists is not supported");
    }
    if (type >= VALUE_TYPES) {
        return td_fail(self->error, TD_INVALID_ARGUMENT, "its type %u is unknown", (unsigned)type);
    }
    for (; type == STRING && count > 0; count--) {
        TD_TRY(take_text(&text, self));
    }
    return skip(self, count, value_sizes[type]);
}

static td_text value_of(const td_gguf *file, td_text key)
{
    for (const td_gguf_entry *entry = file->entries; entry < file->entries + file->entry_count;
         entry++) {
        if (entry->key.size == key.size && memcmp(entry->key.data, key.data, key.size) == 0) {
            return entry->value;
        }
    }
    return (td_text){0};
}

static td_status take_entry(td_gguf *file, parser *self)
{
    td_text key;

    TD_TRY(take_text(&key, self));

    const size_t start = self->position;
    const td_status status = value_of(file, key).data
                                 ? td_fail(self->error, TD_INVALID_ARGUMENT, "it is there twice")
                                 : skip_value(self);
    if (status != TD_OK) {
        return td_error_prefix(self->error, "key %.*s", (int)TD_MIN(key.size, 100), key.data);
    }
    file->entries[file->entry_count++] =
        (td_gguf_entry){key, {self->start.data + start, self->position - start}};
    return TD_OK;
}

static td_status find_type(td_gguf_tensor *tensor, uint64_t id, td_error *error)
{
    const char *name = id < TD_COUNT(other_tensor_types) ? other_tensor_types[id] : NULL;

    for (size_t i = 0; i < TD_COUNT(tensor_types); i++) {
        if (tensor_types[i].id == id) {
            tensor->type = &tensor_types[i];
            tensor->header.dtype = tensor->type->dtype;
            tensor->header.dtype_name = tensor->type->name;
            return TD_OK;
        }
    }
    return td_fail(error, TD_UNSUPPORTED,
                   "its type %s is not supported; F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, "
                   "Q4_K, Q5_K and Q6_K are. Use another file of the model, such as Q4_K_M",
                   name ? name : td_count_text((int64_t)id).text);
}

// Sets the shape, the type and the size. The file lists the innermost axis first.
static td_status take_layout(td_gguf_tensor *tensor, parser *self)
{
    td_safetensor *header = &tensor->header;
    uint64_t elements = 1;
    uint64_t number;

    TD_TRY(take_unsigned(&number, self, 4));
    if (number < 1 || number > MAX_RANK) {
        return td_fail(self->error, TD_INVALID_ARGUMENT, "it has rank %u, expected 1 to %d",
                       (unsigned)number, MAX_RANK);
    }
    header->rank = (int)number;
    for (int axis = header->rank - 1; axis >= 0; axis--) {
        TD_TRY(take_unsigned(&number, self, 8));
        if (number == 0 || __builtin_mul_overflow(elements, number, &elements) ||
            elements > INT64_MAX / sizeof(float)) {
            return td_fail(self->error, TD_INVALID_ARGUMENT,
                           "its shape is empty, or too large for any file");
        }
        header->shape[axis] = (int64_t)number;
    }
    TD_TRY(take_unsigned(&number, self, 4));
    TD_TRY(find_type(tensor, number, self->error));

    const td_gguf_type *type = tensor->type;
    if (header->shape[header->rank - 1] % type->block_values != 0) {
        return td_fail(
            self->error, TD_INVALID_ARGUMENT, "its rows of %s values are not whole %s blocks of %d",
            td_count_text(header->shape[header->rank - 1]).text, type->name, type->block_values);
    }
    header->size = elements / type->block_values * type->block_bytes;
    TD_TRY(take_unsigned(&number, self, 8));
    header->offset = number;
    return TD_OK;
}

static td_status take_tensor(td_gguf_tensor *tensor, parser *self)
{
    td_text name;

    TD_TRY(take_text(&name, self));
    if (name.size >= sizeof tensor->name || memchr(name.data, '\0', name.size)) {
        return td_fail(self->error, TD_INVALID_ARGUMENT,
                       "the name of tensor %.*s has a NUL, or over %zu bytes",
                       (int)TD_MIN(name.size, 100), name.data, sizeof tensor->name - 1);
    }
    tensor->header.name = memcpy(tensor->name, name.data, name.size);
    return take_layout(tensor, self) == TD_OK
               ? TD_OK
               : td_error_prefix(self->error, "tensor %s", tensor->name);
}

// As llama.cpp requires, each tensor starts at the first aligned byte after the last.
static td_status place_tensors(td_gguf *file, const parser *self)
{
    const double stated = td_gguf_number(file, "general.alignment", USUAL_ALIGNMENT);
    const uint64_t alignment = stated >= 1 && stated <= UINT32_MAX ? (uint64_t)stated : 0;

    if (alignment == 0 || (alignment & (alignment - 1)) != 0) {
        return td_fail(self->error, TD_INVALID_ARGUMENT,
                       "general.alignment is %g, expected a power of two", stated);
    }
    file->data_position = TD_ROUND_UP(self->position, alignment);

    uint64_t next = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const td_safetensor *tensor = &file->tensors[i].header;

        if (tensor->offset != next) {
            return td_fail(self->error, TD_INVALID_ARGUMENT,
                           "tensor %s is at offset %zu, expected %s", tensor->name, tensor->offset,
                           td_count_text((int64_t)next).text);
        }
        if (file->data_position + next + tensor->size > self->file_size) {
            return td_fail(self->error, TD_INVALID_ARGUMENT,
                           "the file is cut short: its %s bytes end within tensor %s",
                           td_count_text((int64_t)self->file_size).text, tensor->name);
        }
        next += TD_ROUND_UP(tensor->size, alignment);
    }
    return TD_OK;
}

static td_status check_version(parser *self)
{
    uint64_t version;

    if (self->start.size < 4 || memcmp(self->start.data, "GGUF", 4) != 0) {
        return td_fail(
            self->error, TD_INVALID_ARGUMENT,
            "it is a file, but not a GGUF file. Give the folder that holds config.json and "
            "the weights");
    }
    self->position = 4;
    TD_TRY(take_unsigned(&version, self, 4));
    if (version == 2 || version == 3) {
        return TD_OK;
    }
    return version > 0 && version % 65536 == 0
               ? td_fail(self->error, TD_UNSUPPORTED, "a big-endian GGUF file is not supported")
               : td_fail(self->error, TD_UNSUPPORTED,
                         "GGUF version %u is not supported; 2 and 3 are", (unsigned)version);
}

static td_status parse(td_gguf *file, parser *self)
{
    uint64_t tensors;
    uint64_t keys;

    TD_TRY(check_version(self));
    TD_TRY(take_unsigned(&tensors, self, 8));
    TD_TRY(take_unsigned(&keys, self, 8));
    if (tensors > TD_GGUF_MAX_TENSORS || keys > TD_GGUF_MAX_KEYS) {
        return td_fail(self->error, TD_TOO_LARGE,
                       "it claims %llu tensors and %llu keys; the limits are %d and %d",
                       (unsigned long long)tensors, (unsigned long long)keys, TD_GGUF_MAX_TENSORS,
                       TD_GGUF_MAX_KEYS);
    }
    file->entries = TD_NEW(td_gguf_entry, keys);
    file->tensors = TD_NEW(td_gguf_tensor, tensors);
    if (!file->entries || !file->tensors) {
        return td_fail_memory(self->error);
    }
    while (file->entry_count < keys) {
        TD_TRY(take_entry(file, self));
    }
    while (file->tensor_count < tensors) {
        TD_TRY(take_tensor(&file->tensors[file->tensor_count++], self));
    }
    return place_tensors(file, self);
}

td_status td_gguf_read(td_gguf *file, uint64_t file_size, td_gguf_reader *read, void *context,
                       td_error *error)
{
    for (size_t most = FIRST_READ;; most *= 4) {
        const size_t size = TD_MIN(most, file_size);

        td_gguf_free(file);
        file->header = td_alloc_raw(size, 1);
        if (!file->header) {
            return td_fail_memory(error);
        }
        TD_TRY(read(context, file->header, size, error));

        parser self = {{file->header, size}, .file_size = file_size, .error = error};
        const td_status status = parse(file, &self);
        if (!self.needs_more) {
            return status;
        }
    }
}

void td_gguf_free(td_gguf *file)
{
    td_free(file->header);
    td_free(file->entries);
    td_free(file->tensors);
    *file = (td_gguf){0};
}

// ---- Metadata ----

bool td_gguf_has(const td_gguf *file, const char *key)
{
    return value_of(file, (td_text){key, strlen(key)}).data != NULL;
}

// A single value is a list of one.
static td_gguf_list items_of(const td_gguf *file, const char *key, bool is_list, bool is_text)
{
    const char *value = value_of(file, (td_text){key, strlen(key)}).data;

    if (!value || (unsigned_at(value, 4) == LIST) != is_list) {
        return (td_gguf_list){0};
    }

    const td_gguf_list items = is_list
                                   ? (td_gguf_list){(uint32_t)unsigned_at(value + 4, 4),
                                                    unsigned_at(value + 8, 8), value + 16}
                                   : (td_gguf_list){(uint32_t)unsigned_at(value, 4), 1, value + 4};
    return (items.type == STRING) == is_text ? items : (td_gguf_list){0};
}

td_gguf_list td_gguf_numbers(const td_gguf *file, const char *key)
{
    return items_of(file, key, true, false);
}

td_gguf_list td_gguf_texts(const td_gguf *file, const char *key)
{
    return items_of(file, key, true, true);
}

double td_gguf_number(const td_gguf *file, const char *key, double fallback)
{
    td_gguf_list one = items_of(file, key, false, false);

    return one.count > 0 ? td_gguf_next_number(&one) : fallback;
}

td_text td_gguf_text(const td_gguf *file, const char *key)
{
    td_gguf_list one = items_of(file, key, false, true);

    return one.count > 0 ? td_gguf_next_text(&one) : (td_text){0};
}

static uint64_t next_bits(td_gguf_list *list)
{
    const char *item = list->next;

    list->next += value_sizes[list->type];
    list->count--;
    return unsigned_at(item, value_sizes[list->type]);
}

double td_gguf_next_number(td_gguf_list *list)
{
    const uint64_t bits = next_bits(list);
    double real;

    switch (list->type) {
    case I8:
        return (int8_t)bits;
    case I16:
        return (int16_t)bits;
    case I32:
        return (int32_t)bits;
    case I64:
        return (double)(int64_t)bits;
    case F32:
        return td_bits_float((uint32_t)bits);
    case F64:
        memcpy(&real, &bits, sizeof real);
        return real;
    default:
        return (double)bits;
    }
}

td_text td_gguf_next_text(td_gguf_list *list)
{
    const size_t size = next_bits(list);

    list->next += size;
    return (td_text){list->next - size, size};
}
