// Maps and reads files, and recognizes the usual ways in which they go wrong.
#include "engine/model/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/model/allowed_paths.h"
#include "proto/core/json.h"

static bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    return (size_t)snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool starts_with(td_text bytes, const char *prefix)
{
    return bytes.size >= strlen(prefix) && memcmp(bytes.data, prefix, strlen(prefix)) == 0;
}

bool td_file_exists(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat facts;

    return join(path, folder, name) && lstat(path, &facts) == 0;
}

static td_status fail_open(const char *path, int cause, td_error *error)
{
    char target[PATH_MAX];

    if (cause != ENOENT) {
        return td_fail(error, td_status_of_errno(cause, TD_INVALID_ARGUMENT), "cannot open %s: %s",
                       path, strerror(cause));
    }
    const ssize_t length = readlink(path, target, sizeof target);
    if (length < 0) {
        return td_fail(error, TD_NOT_FOUND, "%s is missing", path);
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s is a link to %.*s, which is missing. Download the model again, or copy it "
                   "with `cp -rL`",
                   path, (int)length, target);
}

static td_status map_descriptor(td_text *bytes, int descriptor, const char *path, td_error *error)
{
    struct stat facts;

    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is not a regular file", path);
    }
    const size_t size = (size_t)facts.st_size;
    const char *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    if (data == MAP_FAILED) {
        const int cause = errno;
        return td_fail(error, td_status_of_errno(cause, TD_INVALID_ARGUMENT), "cannot map %s: %s",
                       path, strerror(cause));
    }
    const td_text mapped = {data, size};
    if (starts_with(mapped, "version https://git-lfs")) {
        td_file_unmap(mapped);
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is a Git LFS pointer, not the file itself. Run `git lfs pull` in its "
                       "folder",
                       path);
    }
    *bytes = mapped;
    return TD_OK;
}

td_status td_file_map(td_text *bytes, const char *folder, const char *name, td_error *error)
{
    char path[PATH_MAX];

    if (!join(path, folder, name)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the path of %.200s is too long", name);
    }
    TD_TRY(td_allowed_paths_check_file(folder, path, error));

    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return fail_open(path, errno, error);
    }
    const td_status status = map_descriptor(bytes, descriptor, path, error);
    close(descriptor);
    return status;
}

void td_file_unmap(td_text bytes)
{
    if (bytes.size > 0) {
        munmap((void *)bytes.data, bytes.size);
    }
}

td_status td_file_text(td_text *text, td_text bytes, td_error *error)
{
    if (starts_with(bytes, "\xFF\xFE") || starts_with(bytes, "\xFE\xFF")) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is saved as UTF-16. Save it as UTF-8");
    }
    const size_t mark = starts_with(bytes, "\xEF\xBB\xBF") ? 3 : 0;
    if (bytes.size == mark) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the file is empty");
    }
    *text = (td_text){bytes.data + mark, bytes.size - mark};
    return TD_OK;
}

static td_status parse_object(json_t **object, td_text bytes, size_t flags, td_error *error)
{
    json_error_t cause;
    td_text text;
    json_t *value;

    TD_TRY(td_file_text(&text, bytes, error));
    if (td_json_parse(&value, text, flags, &cause) == TD_OUT_OF_MEMORY) {
        return td_fail_memory(error);
    }
    if (!value) {
        const bool cut = json_error_code(&cause) == json_error_premature_end_of_input;
        return td_fail(error, TD_INVALID_ARGUMENT, "%s at line %d, column %d: %s",
                       cut ? "the file is cut short" : "invalid JSON", cause.line, cause.column,
                       cause.text);
    }
    if (!json_is_object(value)) {
        json_decref(value);
        return td_fail(error, TD_INVALID_ARGUMENT, "it does not hold a JSON object");
    }
    *object = value;
    return TD_OK;
}

td_status td_file_read_json(json_t **object, const char *folder, const char *name, size_t flags,
                            td_error *error)
{
    td_text bytes;

    TD_TRY(td_file_map(&bytes, folder, name, error));
    const td_status status = parse_object(object, bytes, flags, error);
    td_file_unmap(bytes);
    if (status != TD_OK) {
        td_error_prefix(error, "%s/%s", folder, name);
    }
    return status;
}

td_status td_file_read_optional_json(json_t **object, const char *folder, const char *name,
                                     size_t flags, td_error *error)
{
    *object = NULL;
    if (!td_file_exists(folder, name)) {
        return TD_OK;
    }
    return td_file_read_json(object, folder, name, flags, error);
}
