// Finds a GGUF model's files, checks that they belong together, and lists their tensors.
#include "engine/model/checkpoint/gguf_parts.h"

#include "engine/model/checkpoint/gguf_model.h"
#include "proto/core/gguf_names.h"

static td_status read_start(void *file, char *out, size_t size, td_error *error)
{
    return td_file_read_at(file, out, size, 0, error);
}

static td_status add_part(td_shards *shards, const char *folder, const char *name, td_error *error)
{
    if (!name ||
        !td_reserve(&shards->items, &shards->capacity, shards->count + 1, sizeof(td_shard))) {
        return td_fail_memory(error);
    }
    td_shard *added = &shards->items[shards->count++];

    *added = (td_shard){0};
    TD_TRY(td_file_open(&added->file, folder, name, error));
    if (td_gguf_read(&added->gguf, td_file_size(&added->file), read_start, &added->file, error)) {
        return td_error_prefix(error, "%s", added->file.path);
    }
    shards->tensor_count += added->gguf.tensor_count;
    return TD_OK;
}

static td_status check_numbers(const td_shard *shard, int part, int parts, td_error *error)
{
    const double own_part = td_gguf_number(&shard->gguf, "split.no", 0) + 1;
    const double own_parts = td_gguf_number(&shard->gguf, "split.count", 0);

    if (own_part != part || (own_parts != parts && (own_parts != 0 || parts != 1))) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is part %g of %g, which its name does not say. The names of a model's "
                       "parts must end as in -00001-of-00003.gguf",
                       shard->file.path, own_part, own_parts);
    }
    return TD_OK;
}

static td_status open_parts(td_shards *shards, const char *folder, const char *name,
                            td_error *error)
{
    const td_gguf_name parsed = td_gguf_name_of((td_text){name, strlen(name)});
    const int parts = TD_MAX(parsed.parts, 1);

    for (int part = 1; part <= parts; part++) {
        char *own = parts > 1 ? td_gguf_part_name(parsed, part) : td_format("%s", name);
        const td_status status = add_part(shards, folder, own, error);

        td_free(own);
        TD_TRY(status);
        TD_TRY(check_numbers(&shards->items[part - 1], part, parts, error));
    }

    const double count = (double)shards->tensor_count;
    const double stated = td_gguf_number(td_shards_gguf(shards), "split.tensors.count", count);
    if (parts > 1 && stated != count) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s says that its parts have %g tensors, but they have %g",
                       shards->items[0].file.path, stated, count);
    }
    return TD_OK;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const td_stored_tensor *)left)->header->name,
                  ((const td_stored_tensor *)right)->header->name);
}

static td_status name_tensor(td_shards *shards, size_t index, td_error *error)
{
    td_stored_tensor *tensor = &shards->tensors[index];
    const td_safetensor *header = tensor->header;
    td_gguf_role role;

    TD_TRY(td_gguf_role_of(&role, td_shards_gguf(shards), header->name, error));
    if (td_shards_find(shards, role.name.text)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "tensor %s is there twice", header->name);
    }
    if (tensor->quantized && header->rank != 2) {
        return td_fail(error, TD_UNSUPPORTED, "tensor %s is %s, and only a matrix may be quantized",
                       header->name, header->dtype_name);
    }
    if (role.paired_heads > 0 && header->shape[0] % (2 * (int64_t)role.paired_heads) != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "tensor %s has %s rows, which are not the pairs of %d heads", header->name,
                       td_count_text(header->shape[0]).text, role.paired_heads);
    }
    tensor->paired_heads = role.paired_heads;
    return json_object_set_new(shards->by_name, role.name.text, json_integer((json_int_t)index))
               ? td_fail_memory(error)
               : TD_OK;
}

td_status td_shards_open_gguf(td_shards *shards, const char *folder, const char *name,
                              td_error *error)
{
    TD_TRY(open_parts(shards, folder, name, error));

    td_stored_tensor *next = shards->tensors = TD_NEW(td_stored_tensor, shards->tensor_count);
    shards->by_name = json_object();
    if (!next || !shards->by_name) {
        return td_fail_memory(error);
    }
    for (const td_shard *shard = shards->items; shard < shards->items + shards->count; shard++) {
        for (size_t i = 0; i < shard->gguf.tensor_count; i++) {
            const td_gguf_tensor *tensor = &shard->gguf.tensors[i];

            *next++ = (td_stored_tensor){
                &tensor->header,
                &shard->file,
                shard->gguf.data_position + tensor->header.offset,
                .quantized = tensor->type->dtype == TD_DTYPE_NONE ? tensor->type : NULL,
            };
        }
    }
    qsort(shards->tensors, shards->tensor_count, sizeof *shards->tensors, by_name);
    for (size_t i = 0; i < shards->tensor_count; i++) {
        if (name_tensor(shards, i, error) != TD_OK) {
            return td_error_prefix(error, "%s", shards->tensors[i].file->path);
        }
    }
    return TD_OK;
}

const td_gguf *td_shards_gguf(const td_shards *shards)
{
    return shards->count > 0 && shards->items[0].gguf.header ? &shards->items[0].gguf : NULL;
}

td_status td_gguf_fingerprint(td_fingerprint *fingerprint, const td_shards *shards, td_error *error)
{
    static const char split[] = "split.";
    const td_gguf *file = td_shards_gguf(shards);
    td_fingerprint_part *parts = TD_NEW(td_fingerprint_part, file->entry_count);
    size_t count = 0;

    if (!parts) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < file->entry_count; i++) {
        const td_text key = file->entries[i].key;
        const td_text value = file->entries[i].value;

        if (key.size < strlen(split) || memcmp(key.data, split, strlen(split)) != 0) {
            parts[count++] = (td_fingerprint_part){td_digest(key.data, key.size),
                                                   td_digest(value.data, value.size)};
        }
    }

    const td_status status = td_fingerprint_of(fingerprint, parts, count, shards, error);
    td_free(parts);
    return status;
}
