// Opens a checkpoint folder: reads its config and the header of each shard.
#include "engine/model/checkpoint.h"

#include <string.h>

#include "engine/model/file.h"
#include "engine/model/source.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

#define WEIGHTS "model.safetensors"
#define INDEX WEIGHTS ".index.json"

// Tied tensors share memory, which safetensors refuses, so each is cloned.
#define CONVERSION_COMMAND                                                                         \
    "python3 -c \"import glob, torch, safetensors.torch as s; s.save_file({k: "                    \
    "v.contiguous().clone() for f in glob.glob('pytorch_model*.bin') for k, v in torch.load(f, "   \
    "'cpu', weights_only=True).items()}, 'model.safetensors', {'format': 'pt'})\""

typedef struct {
    const char *name; // static, or borrowed from the index
    td_text bytes;
    td_safetensors file;
} shard;

struct td_checkpoint {
    char *folder;
    json_t *config;
    json_t *generation_config;
    json_t *index;
    shard *shards;
    size_t shard_count;
    size_t shard_capacity;
};

static td_status refuse_duplicates(const td_checkpoint *checkpoint, const shard *last,
                                   td_error *error)
{
    for (const shard *earlier = checkpoint->shards; earlier < last; earlier++) {
        for (size_t i = 0; i < last->file.count; i++) {
            const char *name = last->file.tensors[i].name;
            if (td_safetensors_find(&earlier->file, name)) {
                return td_fail(error, TD_INVALID_ARGUMENT, "%s: tensor '%s' is in both %s and %s",
                               checkpoint->folder, name, earlier->name, last->name);
            }
        }
    }
    return TD_OK;
}

// The shard with this file name, which is opened if it is new.
static td_status get_shard(const shard **found, td_checkpoint *checkpoint, const char *name,
                           td_error *error)
{
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        if (strcmp(checkpoint->shards[i].name, name) == 0) {
            *found = &checkpoint->shards[i];
            return TD_OK;
        }
    }
    if (!td_reserve(&checkpoint->shards, &checkpoint->shard_capacity, checkpoint->shard_count + 1,
                    sizeof(shard))) {
        return td_fail_memory(error);
    }
    shard *added = &checkpoint->shards[checkpoint->shard_count++];
    *added = (shard){.name = name};
    *found = added;

    TD_TRY(td_file_map(&added->bytes, checkpoint->folder, name, error));
    if (td_safetensors_parse(&added->file, added->bytes.data, added->bytes.size, error) != TD_OK) {
        return td_error_prefix(error, "%s/%s", checkpoint->folder, name);
    }
    return refuse_duplicates(checkpoint, added, error);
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

static td_status open_indexed(td_checkpoint *checkpoint, td_error *error)
{
    const char *folder = checkpoint->folder;
    const char *tensor;
    json_t *value;

    TD_TRY(td_file_read_json(&checkpoint->index, folder, INDEX, JSON_REJECT_DUPLICATES, error));
    json_t *map = json_object_get(checkpoint->index, "weight_map");
    if (json_object_size(map) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s/" INDEX " has no weight_map", folder);
    }
    json_object_foreach (map, tensor, value) {
        const char *name = json_string_value(value);
        const shard *holder;

        if (!name) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s/" INDEX " gives no file name for tensor '%s'", folder, tensor);
        }
        if (!stays_in_folder(name)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s/" INDEX " names the shard '%s', which is not inside its folder",
                           folder, name);
        }
        TD_TRY(get_shard(&holder, checkpoint, name, error));
        if (!td_safetensors_find(&holder->file, tensor)) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s/%s lacks tensor '%s', which " INDEX " places there", folder, name,
                           tensor);
        }
    }
    return TD_OK;
}

static td_status open_weights(td_checkpoint *checkpoint, td_error *error)
{
    const char *folder = checkpoint->folder;
    const shard *only;

    if (td_file_exists(folder, WEIGHTS)) {
        return get_shard(&only, checkpoint, WEIGHTS, error);
    }
    if (td_file_exists(folder, INDEX)) {
        return open_indexed(checkpoint, error);
    }
    if (td_file_exists(folder, "pytorch_model.bin") ||
        td_file_exists(folder, "pytorch_model.bin.index.json")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%.250s has only pytorch_model.bin, a pickle, which tensord never opens. To "
                       "convert it, install torch and safetensors, and run this in that folder: %s",
                       folder, CONVERSION_COMMAND);
    }
    return td_fail(error, TD_NOT_FOUND,
                   "%s has no weights: it needs " WEIGHTS ", or shards and " INDEX, folder);
}

static td_status open_files(td_checkpoint *checkpoint, td_error *error)
{
    TD_TRY(td_file_read_json(&checkpoint->config, checkpoint->folder, "config.json", 0, error));
    TD_TRY(td_file_read_optional_json(&checkpoint->generation_config, checkpoint->folder,
                                      "generation_config.json", 0, error));
    return open_weights(checkpoint, error);
}

td_status td_checkpoint_open(td_checkpoint **checkpoint, const char *source, td_error *error)
{
    td_checkpoint *opened = TD_NEW(td_checkpoint, 1);
    if (!opened) {
        return td_fail_memory(error);
    }
    td_status status = td_source_folder(&opened->folder, source, error);
    if (status == TD_OK) {
        status = open_files(opened, error);
    }
    if (status == TD_OK) {
        *checkpoint = opened;
        return TD_OK;
    }

    // A file that is missing from the cache is the sign of an interrupted download.
    if (status == TD_NOT_FOUND && opened->folder && td_hub_is_id(source) &&
        !td_file_exists(source, ".")) {
        const td_error cause = *error;
        td_error_set(error, status, "%s. To finish the download, run `tensorctl pull %s`",
                     cause.message, source);
    }
    td_checkpoint_close(opened);
    return status;
}

void td_checkpoint_close(td_checkpoint *checkpoint)
{
    if (!checkpoint) {
        return;
    }
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        td_safetensors_free(&checkpoint->shards[i].file);
        td_file_unmap(checkpoint->shards[i].bytes);
    }
    td_free(checkpoint->shards);
    json_decref(checkpoint->index);
    json_decref(checkpoint->generation_config);
    json_decref(checkpoint->config);
    td_free(checkpoint->folder);
    td_free(checkpoint);
}

const char *td_checkpoint_folder(const td_checkpoint *checkpoint)
{
    return checkpoint->folder;
}

const json_t *td_checkpoint_config(const td_checkpoint *checkpoint)
{
    return checkpoint->config;
}

const json_t *td_checkpoint_generation_config(const td_checkpoint *checkpoint)
{
    return checkpoint->generation_config;
}

const td_safetensor *td_checkpoint_find(const td_checkpoint *checkpoint, const char *name)
{
    const td_safetensor *tensor = NULL;

    for (size_t i = 0; i < checkpoint->shard_count && !tensor; i++) {
        tensor = td_safetensors_find(&checkpoint->shards[i].file, name);
    }
    return tensor;
}

const td_safetensor *td_checkpoint_tensor(const td_checkpoint *checkpoint, size_t index)
{
    for (size_t i = 0; i < checkpoint->shard_count; i++) {
        const td_safetensors *file = &checkpoint->shards[i].file;
        if (index < file->count) {
            return &file->tensors[index];
        }
        index -= file->count;
    }
    return NULL;
}
