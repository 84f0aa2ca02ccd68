// Walks the folders, and names what looks like a model.
#include "engine/catalog/folder_index.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/model/checkpoint/shards.h"
#include "engine/model/checkpoint/source.h"
#include "engine/pool/model_names.h"
#include "proto/core/alloc.h"
#include "proto/core/gguf_names.h"
#include "proto/core/hub.h"

// The walking functions return false if memory is short. They pass over what they cannot read.

// It takes over both strings.
static bool add(td_folder_index *index, char *name, char *source)
{
    const bool has_memory =
        name && source &&
        td_reserve(&index->models, &index->capacity, index->count + 1, sizeof *index->models);

    if (has_memory &&
        td_check_label("name", (td_text){name, strlen(name)}, NAME_MAX, &(td_error){0}) == TD_OK) {
        index->models[index->count] = (td_folder_model){name, source, .order = index->count};
        index->count++;
    } else {
        td_free(name);
        td_free(source);
    }
    return has_memory;
}

static bool has_weights(const char *folder)
{
    return td_file_exists(folder, TD_WEIGHTS_FILE) || td_file_exists(folder, TD_INDEX_FILE);
}

// One that lacks some of these is a model too, so that a call learns what is missing.
static bool is_checkpoint(const char *folder)
{
    return has_weights(folder) || td_file_exists(folder, "config.json") ||
           td_file_exists(folder, "adapter_config.json");
}

// A file is OWNER:TAG. With no owner, it is named as --model would name it.
static bool add_gguf_files(td_folder_index *index, const char *owner, const char *folder,
                           bool with_subfolders)
{
    json_t *paths;
    bool complete = td_gguf_list_folder(&paths, folder, with_subfolders, &(td_error){0}) == TD_OK;

    for (size_t i = 0; complete && i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        const td_text stem = td_gguf_name_of((td_text){path, strlen(path)}).stem;
        const td_text tag = td_gguf_shortest_tag(paths, path);

        if (owner ? tag.data != NULL : td_gguf_starts_a_model(path)) {
            complete = add(index,
                           owner ? td_format("%s:%.*s", owner, (int)tag.size, tag.data)
                                 : td_format("%.*s", (int)stem.size, stem.data),
                           td_format("%s/%s", folder, path));
        }
    }
    json_decref(paths);
    return complete;
}

// `files` is the folder that holds those of `source`. A repository of GGUF files may have a config
// as well.
static bool add_models_in(td_folder_index *index, const char *name, const char *source,
                          const char *files, bool is_snapshot)
{
    const size_t before = index->count;

    if (!has_weights(files) && !add_gguf_files(index, name, files, is_snapshot)) {
        return false;
    }
    return index->count > before || !is_checkpoint(files) ||
           add(index, td_format("%s", name), td_format("%s", source));
}

static bool add_cached(td_folder_index *index, const char *id, const char *cached)
{
    char *snapshot = NULL;
    const td_status status = td_main_snapshot(&snapshot, cached, &(td_error){0});
    const bool complete = status == TD_OK ? add_models_in(index, id, cached, snapshot, true)
                                          : status != TD_OUT_OF_MEMORY;

    td_free(snapshot);
    return complete;
}

static bool walk(td_folder_index *index, const char *folder, const char *owner);

static bool add_entry(td_folder_index *index, const char *folder, const char *owner, char *entry)
{
    char *path = td_format("%s/%s", folder, entry);
    char *name = owner ? td_format("%s/%s", owner, entry) : td_format("%s", entry);
    const char *id = td_hub_id_of_folder(entry);
    bool complete = path && name;

    if (complete && id) {
        complete = add_cached(index, id, path);
    } else if (complete) {
        complete = add_models_in(index, name, path, path, false) &&
                   (owner || is_checkpoint(path) || walk(index, path, name));
    }
    td_free(name);
    td_free(path);
    return complete;
}

// A hub cache's shared blobs are in hundreds of folders, which hold no model.
static bool walk(td_folder_index *index, const char *folder, const char *owner)
{
    DIR *listing = td_file_exists(folder, TD_SHARED_BLOBS_MARKER) ? NULL : opendir(folder);
    bool complete = true;

    if (!listing) {
        return true;
    }
    for (struct dirent *entry; complete && (entry = readdir(listing));) {
        if (entry->d_name[0] != '.' && entry->d_type != DT_REG) {
            complete = add_entry(index, folder, owner, entry->d_name);
        }
    }
    closedir(listing);
    return complete;
}

// The folder may be a model itself, as a trainer's output is beside its checkpoints.
static bool add_folder(td_folder_index *index, const char *folder)
{
    char name[NAME_MAX + 1];

    snprintf(name, sizeof name, "%s", strrchr(folder, '/') + 1);

    const char *id = td_hub_id_of_folder(name);
    if (id) {
        return add_cached(index, id, folder);
    }
    return walk(index, folder, NULL) && add_gguf_files(index, NULL, folder, false) &&
           (!has_weights(folder) || add(index, td_format("%s", name), td_format("%s", folder)));
}

static int compare_models(const void *left, const void *right)
{
    const td_folder_model *a = left;
    const td_folder_model *b = right;
    const int order = strcmp(a->name, b->name);

    return order != 0 ? order : (a->order > b->order) - (a->order < b->order);
}

static void sort(td_folder_index *index)
{
    size_t kept = 0;

    qsort(index->models, index->count, sizeof *index->models, compare_models);
    for (size_t i = 0; i < index->count; i++) {
        const td_folder_model model = index->models[i];

        if (kept > 0 && strcmp(index->models[kept - 1].name, model.name) == 0) {
            td_free(model.name);
            td_free(model.source);
        } else {
            index->models[kept++] = model;
        }
    }
    index->count = kept;
}

td_status td_folder_index_read(td_folder_index *index, char *const *folders, size_t count,
                               td_error *error)
{
    for (size_t i = 0; i < count; i++) {
        const int probe = open(folders[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        const int cause = errno;

        if (probe < 0) {
            return td_fail(error, td_status_of_errno(cause, TD_NOT_FOUND),
                           "cannot read the model folder %.500s: %s", folders[i], strerror(cause));
        }
        close(probe);
        if (!add_folder(index, folders[i])) {
            return td_fail_memory(error);
        }
    }
    if (index->count > 0) {
        sort(index);
    }
    return TD_OK;
}

void td_folder_index_free(td_folder_index *index)
{
    for (size_t i = 0; i < index->count; i++) {
        td_free(index->models[i].name);
        td_free(index->models[i].source);
    }
    td_free(index->models);
    *index = (td_folder_index){0};
}

static int compare_with_name(const void *key, const void *item)
{
    const td_text *name = key;
    const char *candidate = ((const td_folder_model *)item)->name;
    const size_t size = strlen(candidate);
    const int order = memcmp(name->data, candidate, TD_MIN(name->size, size));

    return order != 0 ? order : (name->size > size) - (name->size < size);
}

const td_folder_model *td_folder_index_find(const td_folder_index *index, td_text name)
{
    const td_folder_model *found = index->count > 0 ? bsearch(&name, index->models, index->count,
                                                              sizeof *found, compare_with_name)
                                                    : NULL;
    const td_folder_model *tagged = NULL;
    size_t tagged_count = 0;

    for (size_t i = 0; !found && i < index->count; i++) {
        const td_folder_model *model = &index->models[i];
        const char *colon = strrchr(model->name, ':');

        if (td_spells(name, model->source)) {
            found = model;
        } else if (colon && (size_t)(colon - model->name) == name.size &&
                   memcmp(model->name, name.data, name.size) == 0) {
            tagged = model;
            tagged_count++;
        }
    }
    return found || tagged_count != 1 ? found : tagged;
}
