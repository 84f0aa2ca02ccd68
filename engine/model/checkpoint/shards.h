// The tensors of one or more safetensors or GGUF files, by name. Only the headers are in memory.
#ifndef TD_MODEL_SHARDS_H
#define TD_MODEL_SHARDS_H

#include <xxhash.h>

#include "engine/files/file.h"
#include "engine/model/checkpoint/names.h"
#include "proto/core/gguf.h"
#include "proto/core/tensor.h"

#define TD_WEIGHTS_FILE "model.safetensors"
#define TD_INDEX_FILE TD_WEIGHTS_FILE ".index.json"

typedef struct {
    const td_safetensor *header;
    const td_file *file;
    uint64_t position;             // of its first byte
    const td_gguf_type *quantized; // NULL unless its elements are in blocks

    // llama.cpp's Llama turns neighbouring columns of a head, so it stores the rows i and
    // i + size / 2 of each of so many heads side by side. 0 in any other tensor.
    int paired_heads;
    const char *module; // as in td_shard

    // td_scan_tensors sets these.
    XXH128_canonical_t digest;
    float largest; // the largest magnitude, or NaN. Only for the types of weights
} td_stored_tensor;

typedef struct {
    const char *name;   // borrowed from the index, if there is one
    const char *module; // the folder of the module whose weights it has, or NULL
    td_file file;
    td_safetensors contents;
    uint64_t data_position;
    td_gguf gguf; // in place of those two
} td_shard;

// It starts zeroed.
typedef struct {
    td_shard *items;
    size_t count;
    size_t capacity;
    json_t *index;

    td_stored_tensor *tensors; // sorted by stored name
    size_t tensor_count;
    json_t *by_name; // each tensor's index, under its plain name
} td_shards;

// Opens one file, or those that the folder's index names. Close the shards even if these fail.
td_status td_shards_open_file(td_shards *shards, const char *folder, const char *name,
                              td_error *error);
td_status td_shards_open_indexed(td_shards *shards, const char *folder, td_error *error);
void td_shards_close(td_shards *shards);

// Adds the file in a module's folder, whose name is borrowed. The plain names of its tensors begin
// with that name and a slash.
td_status td_shards_add_module(td_shards *shards, const char *folder, const char *module,
                               td_error *error);

td_status td_shards_check_unchanged(const td_shards *shards, td_error *error);

// By its plain name. NULL if there is none.
const td_stored_tensor *td_shards_find(const td_shards *shards, const char *name);

// Fails for a tensor that is needed, and was found neither with the prefix nor without.
td_status td_shards_fail_missing(const td_shards *shards, const char *prefix, const char *name,
                                 td_error *error);

td_shape td_stored_shape(const td_stored_tensor *tensor);

// Weights are F32, F16, BF16 or quantized.
bool td_is_weight_type(const td_stored_tensor *tensor);
td_status td_check_weight_type(const td_stored_tensor *tensor, td_error *error);

// Reads `size` of its bytes, from `offset` on.
td_status td_stored_read(const td_stored_tensor *tensor, void *out, size_t offset, size_t size,
                         td_error *error);

#endif
