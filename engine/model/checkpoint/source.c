// Turns a path or a hub id into a checkpoint folder.
#include "engine/model/checkpoint/source.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/files/allowed_paths.h"
#include "engine/files/file.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

// The snapshot that refs/main names, in a model's folder of the cache.
static td_status main_snapshot(char **folder, const char *cached, td_error *error)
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

static td_status find_in_cache(char **folder, const char *id, td_error *error)
{
    char *cached;
    td_status status;

    TD_TRY(td_hub_folder(&cached, id, error));
    if (td_allowed_paths_check_folder(cached, error) != TD_OK) {
        status = td_error_prefix(error, "hub id %s", id);
    } else if (td_file_exists(cached, "refs/main")) {
        status = main_snapshot(folder, cached, error);
    } else {
        status = td_fail(error, TD_NOT_FOUND,
                         "'%s' is not a folder, and is not in the Hugging Face cache at %.*s. To "
                         "download it, run `tensorctl pull %s`",
                         id, (int)(strrchr(cached, '/') - cached), cached, id);
    }
    td_free(cached);
    return status;
}

td_status td_source_folder(char **folder, const char *source, td_error *error)
{
    struct stat facts;
    const int cause = stat(source, &facts) == 0 ? 0 : errno;

    if (cause != 0 && td_hub_is_id(source)) {
        return find_in_cache(folder, source, error);
    }
    TD_TRY(td_allowed_paths_check_folder(source, error));
    if (cause == ENOENT) {
        return td_fail(error, TD_NOT_FOUND,
                       "there is no folder '%s'. Give a checkpoint folder, or a hub id such as "
                       "openai-community/gpt2",
                       source);
    }
    if (cause != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "cannot open %s: %s", source, strerror(cause));
    }
    if (!S_ISDIR(facts.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is a file. Give the folder that holds config.json and the weights",
                       source);
    }
    if (td_file_exists(source, "refs/main") && !td_file_exists(source, "config.json")) {
        return main_snapshot(folder, source, error);
    }

    size_t length = strlen(source);
    while (length > 1 && source[length - 1] == '/') {
        length--;
    }
    *folder = td_format("%.*s", (int)length, source);
    return *folder ? TD_OK : td_fail_memory(error);
}
