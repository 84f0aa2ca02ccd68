// A parser for GGUF files, the format of llama.cpp. It reads only the header.
//
// A file is "GGUF", a version, a list of keys with typed values, a list of tensors, and then their
// aligned bytes. All numbers are little-endian.
#ifndef TD_CORE_GGUF_H
#define TD_CORE_GGUF_H

#include "proto/core/safetensors.h"

#define TD_GGUF_MAX_HEADER ((size_t)256 << 20)
#define TD_GGUF_MAX_KEYS 4096
#define TD_GGUF_MAX_TENSORS 65536

// The types of tensors that can be read, with the format's own numbers.
typedef enum {
    TD_GGUF_F32 = 0,
    TD_GGUF_F16 = 1,
    TD_GGUF_Q4_0 = 2,
    TD_GGUF_Q4_1 = 3,
    TD_GGUF_Q5_0 = 6,
    TD_GGUF_Q5_1 = 7,
    TD_GGUF_Q8_0 = 8,
    TD_GGUF_Q4_K = 12,
    TD_GGUF_Q5_K = 13,
    TD_GGUF_Q6_K = 14,
    TD_GGUF_BF16 = 30,
} td_gguf_type_id;

// A row of a tensor is whole blocks.
typedef struct {
    td_gguf_type_id id;
    const char *name;
    int block_values;
    int block_bytes;
    td_dtype dtype; // TD_DTYPE_NONE if it is quantized
} td_gguf_type;

typedef struct {
    td_safetensor header; // with the outermost axis first, as a safetensors file would have it
    const td_gguf_type *type;
    char name[65];
} td_gguf_tensor;

typedef struct {
    td_text key;
    td_text value; // from its type on
} td_gguf_entry;

// It starts zeroed. Free it even after a failure.
typedef struct {
    char *header; // which the entries point into
    td_gguf_entry *entries;
    size_t entry_count;
    td_gguf_tensor *tensors;
    size_t tensor_count;
    uint64_t data_position;
} td_gguf;

// Reads the first `size` bytes of a file.
typedef td_status td_gguf_reader(void *context, char *out, size_t size, td_error *error);

// A header does not state its size, so this reads ever longer starts of the file.
td_status td_gguf_read(td_gguf *file, uint64_t file_size, td_gguf_reader *read, void *context,
                       td_error *error);
void td_gguf_free(td_gguf *file);

// ---- Metadata. A key that is absent, or has a value of another kind, gives nothing ----

bool td_gguf_has(const td_gguf *file, const char *key);

// The number may be NaN. An integer or a truth value is a number too.
double td_gguf_number(const td_gguf *file, const char *key, double fallback);

// Any bytes. `data` is NULL if there is none.
td_text td_gguf_text(const td_gguf *file, const char *key);

// What is left of a list.
typedef struct {
    uint32_t type;
    size_t count;
    const char *next;
} td_gguf_list;

td_gguf_list td_gguf_numbers(const td_gguf *file, const char *key);
td_gguf_list td_gguf_texts(const td_gguf *file, const char *key);

// These take the first item of a list that is not empty.
double td_gguf_next_number(td_gguf_list *list);
td_text td_gguf_next_text(td_gguf_list *list);

#endif
