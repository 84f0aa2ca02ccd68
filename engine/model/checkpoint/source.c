// Turns a path or a hub id into a checkpoint folder, or a GGUF file in one.
#include "engine/model/checkpoint/source.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "engine/files/allowed_paths.h"
#include "engine/files/file.h"
#include "engine/model/checkpoint/shards.h"
#include "proto/core/gguf_names.h"
#include "proto/core/hub.h"

td_status td_main_snapshot(char **folder, const char *cached, td_error *error)
{
    td_text reference;
    size_t length = 0;

    TD_TRY(td_file_read(&reference, cached, "refs/main", error));
    while (length < reference.size && isalnum((unsigned char)reference.data[length])) {
        length++;
    }
    if (length == 0 || length > 64) {
        td_file_free(reference);
        return td_fail(error, TD_INVALID_ARGUMENT, "%s/refs/main does not hold a commit id",
                       cached);
    }
    *folder = td_format("%s/snapshots/%.*s", cached, (int)length, reference.data);
    td_file_free(reference);
    return *folder ? TD_OK : td_fail_memory(error);
}

static const char *without_owner(const char *id)
{
    return strchr(id, '/') ? strchr(id, '/') + 1 : id;
}

// An id often lacks its owner, as gpt2 does. The hint leads up to a command to pull it.
static void suggest_id(char *hint, size_t size, const char *cache, const char *id)
{
    DIR *listing = td_allowed_paths_check_folder(cache, &(td_error){0}) ? NULL : opendir(cache);
    bool found = false;

    snprintf(hint, size, "To download it");
    for (struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        const char *other = td_hub_id_of_folder(entry->d_name);

        found = other && strcmp(other, id) != 0 &&
                strcasecmp(without_owner(other), without_owner(id)) == 0;
        if (found) {
            snprintf(hint, size, "Did you mean '%s'? If not", other);
        }
    }
    if (listing) {
        closedir(listing);
    }
}

static td_status find_in_cache(char **folder, const char *id, td_error *error)
{
    char *cached;
    td_status status;

    TD_TRY(td_hub_folder(&cached, id, error));
    if (td_allowed_paths_check_folder(cached, error) != TD_OK) {
        status = td_error_prefix(error, "hub id %s", id);
    } else if (td_file_exists(cached, "refs/main")) {
        status = td_main_snapshot(folder, cached, error);
    } else {
        char hint[NAME_MAX + 32];

        *strrchr(cached, '/') = '\0';
        suggest_id(hint, sizeof hint, cached, id);
        status = td_fail(error, TD_NOT_FOUND,
                         "'%s' is not a folder, and is not in the Hugging Face cache at %s. %s, "
                         "run `tensorctl pull %s`",
                         id, cached, hint, id);
    }
    td_free(cached);
    return status;
}

// A folder that has no other weights stands for its GGUF model, if it has one.
static td_status look_for_gguf(td_model_place *place, const char *tag, bool is_snapshot,
                               td_error *error)
{
    const char *chosen;
    json_t *paths;

    if (!tag && (td_file_exists(place->folder, TD_WEIGHTS_FILE) ||
                 td_file_exists(place->folder, TD_INDEX_FILE))) {
        return TD_OK;
    }
    TD_TRY(td_allowed_paths_check_folder(place->folder, error));
    TD_TRY(td_gguf_list_folder(&paths, place->folder, is_snapshot, error));

    td_status status = td_gguf_choose(&chosen, paths, tag, error);
    if (status == TD_OK) {
        place->gguf = td_format("%s", chosen);
        status = place->gguf ? TD_OK : td_fail_memory(error);
    } else {
        status =
            status == TD_NOT_FOUND && !tag ? TD_OK : td_error_prefix(error, "%s", place->folder);
    }
    json_decref(paths);
    return status;
}

static td_status split_path(td_model_place *place, const char *path, td_error *error)
{
    const char *slash = strrchr(path, '/');

    place->folder = slash ? td_format("%.*s", (int)(slash - path), path) : td_format(".");
    place->gguf = td_format("%s", slash ? slash + 1 : path);
    return place->folder && place->gguf ? TD_OK : td_fail_memory(error);
}

td_status td_source_find(td_model_place *place, const char *source, td_error *error)
{
    const bool names_gguf =
        !td_hub_tag(source) && td_gguf_name_of((td_text){source, strlen(source)}).is_gguf;
    struct stat facts;
    const int cause = stat(source, &facts) == 0 ? 0 : errno;

    if (cause != 0 && td_hub_is_id(source) && !names_gguf) {
        TD_TRY(find_in_cache(&place->folder, source, error));
        return look_for_gguf(place, td_hub_tag(source), true, error);
    }
    TD_TRY(td_allowed_paths_check_folder(source, error));
    if (cause == ENOENT) {
        return td_fail(
            error, TD_NOT_FOUND,
            "there is no %s '%s'. Give a checkpoint folder, a GGUF file, or a hub id such as "
            "openai-community/gpt2",
            names_gguf ? "file" : "folder", source);
    }
    if (cause != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "cannot open %s: %s", source, strerror(cause));
    }
    if (!S_ISDIR(facts.st_mode)) {
        return split_path(place, source, error);
    }
    if (td_file_exists(source, "refs/main") && !td_file_exists(source, "config.json")) {
        TD_TRY(td_main_snapshot(&place->folder, source, error));
        return look_for_gguf(place, NULL, true, error);
    }

    size_t length = strlen(source);
    while (length > 1 && source[length - 1] == '/') {
        length--;
    }
    place->folder = td_format("%.*s", (int)length, source);
    return place->folder ? look_for_gguf(place, NULL, false, error) : td_fail_memory(error);
}
