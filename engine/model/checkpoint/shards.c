// Reads the headers of safetensors files, and decides which file supplies each tensor.
#include "engine/model/checkpoint/shards.h"

#include <limits.h>
#include <stdio.h>

// ---- Files ----

static td_status read_header(td_shard *shard, td_error *error)
{
    const uint64_t file_size = td_file_size(&shard->file);
    char start[TD_SAFETENSORS_PREFIX];
    size_t size;

    TD_TRY(td_file_read_at(&shard->file, start, TD_MIN(sizeof start, file_size), 0, error));
    if (td_safetensors_header_size(&size, start, file_size, error) != TD_OK) {
        return td_error_prefix(error, "%s", shard->file.path);
    }
    shard->data_position = sizeof start + size;

    char *text = td_alloc_raw(size, 1);
    if (!text) {
        return td_fail_memory(error);
    }
    td_status status = td_file_read_at(&shard->file, text, size, sizeof start, error);
    if (status == TD_OK &&
        td_safetensors_parse_header(&shard->contents, (td_text){text, size},
                                    file_size - shard->data_position, error) != TD_OK) {
        status = td_error_prefix(error, "%s", shard->file.path);
    }
    td_free(text);
    return status;
}

static td_status add_shard(td_shards *shards, const char *folder, const char *name, td_error *error)
{
    if (!td_reserve(&shards->items, &shards->capacity, shards->count + 1, sizeof(td_shard))) {
        return td_fail_memory(error);
    }
    td_shard *added = &shards->items[shards->count++];

    *added = (td_shard){.name = name};
    TD_TRY(td_file_open(&added->file, folder, name, error));
    return read_header(added, error);
}

static const td_shard *shard_named(const td_shards *shards, const char *name)
{
    for (size_t i = 0; i < shards->count; i++) {
        if (strcmp(shards->items[i].name, name) == 0) {
            return &shards->items[i];
        }
    }
    return NULL;
}

// Where the index places a tensor, or NULL.
static const td_shard *indexed_shard(const td_shards *shards, const char *tensor)
{
    const json_t *name = json_object_get(json_object_get(shards->index, "weight_map"), tensor);

    return name ? shard_named(shards, json_string_value(name)) : NULL;
}

static td_status fail_misplaced(const td_shard *shard, const char *tensor, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s lacks tensor '%s', which " TD_INDEX_FILE " places there", shard->file.path,
                   tensor);
}

td_status td_shards_fail_missing(const td_shards *shards, const char *prefix, const char *name,
                                 td_error *error)
{
    char whole[2 * sizeof(td_name_prefix)];

    snprintf(whole, sizeof whole, "%s%s", prefix, name);

    const td_shard *shard = indexed_shard(shards, whole);
    return shard ? fail_misplaced(shard, whole, error)
                 : td_fail(error, TD_INVALID_ARGUMENT, "the checkpoint has no tensor %s", name);
}

// ---- Names ----

// Of two tensors with one plain name, the one that is stored under it wins.
static td_status add_name(td_shards *shards, const char *plain, size_t index, td_error *error)
{
    const char *stored = shards->tensors[index].header->name;
    const td_stored_tensor *other = td_shards_find(shards, plain);

    if (other && strcmp(plain, stored) != 0) {
        return strcmp(plain, other->header->name) == 0
                   ? TD_OK
                   : td_fail(error, TD_INVALID_ARGUMENT,
                             "tensors '%.200s' and '%.200s' are both %.200s. Save only one of them",
                             other->header->name, stored, plain);
    }
    return json_object_set_new(shards->by_name, plain, json_integer((json_int_t)index)) == 0
               ? TD_OK
               : td_fail_memory(error);
}

static td_status name_tensors(td_shards *shards, td_error *error)
{
    shards->by_name = json_object();
    for (size_t i = 0; i < shards->tensor_count; i++) {
        const td_stored_tensor *tensor = &shards->tensors[i];
        char *plain = tensor->module ? td_format("%s/%s", tensor->module, tensor->header->name)
                                     : td_format("%s", tensor->header->name);

        if (!plain) {
            return td_fail_memory(error);
        }
        td_remove_wrappers(plain);

        const td_status status = add_name(shards, plain, i, error);
        td_free(plain);
        TD_TRY(status);
    }
    return TD_OK;
}

const td_stored_tensor *td_shards_find(const td_shards *shards, const char *name)
{
    const json_t *index = json_object_get(shards->by_name, name);

    return index ? &shards->tensors[json_integer_value(index)] : NULL;
}

// ---- Tensors ----

static int by_stored_name(const void *left, const void *right)
{
    const td_stored_tensor *a = left;
    const td_stored_tensor *b = right;
    const int order = strcmp(a->header->name, b->header->name);

    return order ? order : (a->file > b->file) - (a->file < b->file);
}

// A copy that the index places in another shard is stale.
static td_status take_tensors(td_shards *shards, const td_shard *shard, td_error *error)
{
    for (size_t i = 0; i < shard->contents.count; i++) {
        const td_safetensor *header = &shard->contents.tensors[i];
        const td_shard *indexed = indexed_shard(shards, header->name);

        if (!indexed || indexed == shard) {
            shards->tensors[shards->tensor_count++] = (td_stored_tensor){
                header, &shard->file, .position = shard->data_position + header->offset,
                .module = shard->module};
        } else if (!td_safetensors_find(&indexed->contents, header->name)) {
            return fail_misplaced(indexed, header->name, error);
        }
    }
    return TD_OK;
}

static td_status collect_tensors(td_shards *shards, td_error *error)
{
    size_t most = 0;

    for (size_t i = 0; i < shards->count; i++) {
        most += shards->items[i].contents.count;
    }
    shards->tensors = TD_NEW(td_stored_tensor, most);
    if (!shards->tensors) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < shards->count; i++) {
        TD_TRY(take_tensors(shards, &shards->items[i], error));
    }
    qsort(shards->tensors, shards->tensor_count, sizeof *shards->tensors, by_stored_name);
    for (size_t i = 1; i < shards->tensor_count; i++) {
        const td_stored_tensor *pair = &shards->tensors[i - 1];

        if (!pair[1].module && strcmp(pair[0].header->name, pair[1].header->name) == 0) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "tensor '%.200s' is in both %s and %s, and " TD_INDEX_FILE
                           " does not say which to use",
                           pair[0].header->name, pair[0].file->path, pair[1].file->path);
        }
    }
    return name_tensors(shards, error);
}

td_shape td_stored_shape(const td_stored_tensor *tensor)
{
    td_shape shape = {.rank = tensor->header->rank};

    _Static_assert(sizeof shape.dims == sizeof tensor->header->shape, "the ranks' limits agree");
    memcpy(shape.dims, tensor->header->shape, sizeof shape.dims);
    return shape;
}

bool td_is_weight_type(const td_stored_tensor *tensor)
{
    const td_dtype dtype = tensor->header->dtype;

    return dtype == TD_F32 || dtype == TD_F16 || dtype == TD_BF16 || tensor->quantized;
}

td_status td_check_weight_type(const td_stored_tensor *tensor, td_error *error)
{
    return td_is_weight_type(tensor)
               ? TD_OK
               : td_fail(error, TD_UNSUPPORTED, "tensor %s is %s; weights must be F32, F16 or BF16",
                         tensor->header->name, tensor->header->dtype_name);
}

td_status td_stored_read(const td_stored_tensor *tensor, void *out, size_t offset, size_t size,
                         td_error *error)
{
    return td_file_read_at(tensor->file, out, size, tensor->position + offset, error);
}

// ---- Opening and closing ----

td_status td_shards_open_file(td_shards *shards, const char *folder, const char *name,
                              td_error *error)
{
    TD_TRY(add_shard(shards, folder, name, error));
    return collect_tensors(shards, error);
}

td_status td_shards_add_module(td_shards *shards, const char *folder, const char *module,
                               td_error *error)
{
    char name[NAME_MAX + sizeof "/" TD_WEIGHTS_FILE];

    snprintf(name, sizeof name, "%s/" TD_WEIGHTS_FILE, module);
    TD_TRY(add_shard(shards, folder, name, error));
    shards->items[shards->count - 1].name = shards->items[shards->count - 1].module = module;

    // The shards may have moved.
    td_free(shards->tensors);
    json_decref(shards->by_name);
    shards->tensor_count = 0;
    shards->by_name = NULL;
    return collect_tensors(shards, error);
}

static bool stays_in_folder(const char *name)
{
    if (name[0] == '\0' || name[0] == '/') {
        return false;
    }
    for (const char *part = name; *part; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.') {
            return false;
        }
        part += length;
    }
    return true;
}

// The index may list a tensor that no shard holds: a tied pair is saved under one of its names.
td_status td_shards_open_indexed(td_shards *shards, const char *folder, td_error *error)
{
    const char *tensor;
    json_t *value;

    TD_TRY(td_file_read_json(&shards->index, folder, TD_INDEX_FILE, JSON_REJECT_DUPLICATES, error));
    json_t *map = json_object_get(shards->index, "weight_map");
    if (json_object_size(map) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s/" TD_INDEX_FILE " has no weight_map",
                       folder);
    }
    json_object_foreach (map, tensor, value) {
        const char *name = json_string_value(value);

        if (!name) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s/" TD_INDEX_FILE " gives no file name for tensor '%s'", folder,
                           tensor);
        }
        if (!stays_in_folder(name)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s/" TD_INDEX_FILE
                           " names the shard '%s', which is not inside its folder",
                           folder, name);
        }
        if (!shard_named(shards, name)) {
            TD_TRY(add_shard(shards, folder, name, error));
        }
    }
    return collect_tensors(shards, error);
}

td_status td_shards_check_unchanged(const td_shards *shards, td_error *error)
{
    for (size_t i = 0; i < shards->count; i++) {
        TD_TRY(td_file_check_unchanged(&shards->items[i].file, error));
    }
    return TD_OK;
}

void td_shards_close(td_shards *shards)
{
    for (size_t i = 0; i < shards->count; i++) {
        td_safetensors_free(&shards->items[i].contents);
        td_gguf_free(&shards->items[i].gguf);
        td_file_close(&shards->items[i].file);
    }
    td_free(shards->items);
    td_free(shards->tensors);
    json_decref(shards->by_name);
    json_decref(shards->index);
}
