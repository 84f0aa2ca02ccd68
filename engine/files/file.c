// Reads files, and recognizes the usual ways in which they go wrong. None is ever mapped: a mapped
// file that is cut short would kill the process.
#include "engine/files/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/files/allowed_paths.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"

#define MAX_WHOLE_FILE (256 << 20)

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

static td_status refuse_lfs_pointer(const td_file *file, td_error *error)
{
    static const char mark[] = "version https://git-lfs";
    char start[sizeof mark] = "";

    TD_TRY(td_file_read_at(file, start, TD_MIN(sizeof mark - 1, td_file_size(file)), 0, error));
    if (strcmp(start, mark) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s is a Git LFS pointer, not the file itself. Run `git lfs pull` in its "
                       "folder",
                       file->path);
    }
    return TD_OK;
}

td_status td_file_open(td_file *file, const char *folder, const char *name, td_error *error)
{
    char path[PATH_MAX];

    *file = (td_file){.descriptor = -1};
    if (!join(path, folder, name)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the path of %.200s is too long", name);
    }

    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    TD_TRY(td_allowed_paths_open(&file->descriptor, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK,
                                 error));
    if (file->descriptor < 0) {
        return fail_open(path, errno, error);
    }
    if (fstat(file->descriptor, &file->opened) != 0 || !S_ISREG(file->opened.st_mode)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is not a regular file", path);
    }
    file->path = td_format("%s", path);
    return file->path ? refuse_lfs_pointer(file, error) : td_fail_memory(error);
}

void td_file_close(td_file *file)
{
    if (file->descriptor >= 0) {
        close(file->descriptor);
    }
    td_free(file->path);
}

uint64_t td_file_size(const td_file *file)
{
    return (uint64_t)file->opened.st_size;
}

static td_status fail_read(const td_file *file, int cause, td_error *error)
{
    return td_fail(error, td_status_of_errno(cause, TD_INVALID_ARGUMENT), "cannot read %s: %s",
                   file->path, strerror(cause));
}

td_status td_file_read_at(const td_file *file, void *out, size_t size, uint64_t position,
                          td_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t got =
            pread(file->descriptor, (char *)out + done, size - done, (off_t)(position + done));

        if (got == 0) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s is cut short: it " TD_FILE_CHANGED,
                           file->path);
        }
        if (got < 0 && errno != EINTR) {
            return fail_read(file, errno, error);
        }
        done += (size_t)TD_MAX(got, 0);
    }
    return TD_OK;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// A writer can put the modification time back, but not the time of the last change. That also moves
// when another file is renamed over this one, which costs it a link and leaves its bytes alone.
td_status td_file_check_unchanged(const td_file *file, td_error *error)
{
    const struct stat *then = &file->opened;
    struct stat now;

    if (fstat(file->descriptor, &now) != 0) {
        return fail_read(file, errno, error);
    }
    if (now.st_size != then->st_size || !is_same_time(now.st_mtim, then->st_mtim) ||
        (now.st_nlink == then->st_nlink && !is_same_time(now.st_ctim, then->st_ctim))) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s " TD_FILE_CHANGED, file->path);
    }
    return TD_OK;
}

static td_status read_whole(td_text *bytes, const td_file *file, td_error *error)
{
    const size_t size = td_file_size(file);

    if (size > MAX_WHOLE_FILE) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has %s; the limit for such a file is %s",
                       file->path, td_bytes_text(size).text, td_bytes_text(MAX_WHOLE_FILE).text);
    }

    char *data = td_alloc_raw(size, 1);
    if (!data) {
        return td_fail_memory(error);
    }
    td_status status = td_file_read_at(file, data, size, 0, error);
    if (status == TD_OK) {
        status = td_file_check_unchanged(file, error);
    }
    if (status != TD_OK) {
        td_free(data);
        return status;
    }
    *bytes = (td_text){data, size};
    return TD_OK;
}

td_status td_file_read(td_text *bytes, const char *folder, const char *name, td_error *error)
{
    td_file file;
    td_status status = td_file_open(&file, folder, name, error);

    if (status == TD_OK) {
        status = read_whole(bytes, &file, error);
    }
    td_file_close(&file);
    return status;
}

void td_file_free(td_text bytes)
{
    td_free((void *)bytes.data);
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
    if (td_json_parse_python(&value, text, flags & ~TD_JSON_LIST_TOO, &cause) == TD_OUT_OF_MEMORY) {
        return td_fail_memory(error);
    }
    if (!value) {
        const bool cut = json_error_code(&cause) == json_error_premature_end_of_input;
        return td_fail(error, TD_INVALID_ARGUMENT, "%s at line %d, column %d: %s",
                       cut ? "the file is cut short" : "invalid JSON", cause.line, cause.column,
                       cause.text);
    }
    if (!json_is_object(value) && !(json_is_array(value) && flags & TD_JSON_LIST_TOO)) {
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

    TD_TRY(td_file_read(&bytes, folder, name, error));
    const td_status status = parse_object(object, bytes, flags, error);
    td_file_free(bytes);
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
