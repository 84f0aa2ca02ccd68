// Resolves paths, and refuses those that lead out of the allowed folders.
#include "engine/files/allowed_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "proto/core/hub.h"

static _Thread_local const td_allowed_paths *entered;

td_status td_allowed_paths_init(td_allowed_paths *allowed, const char *flag,
                                const char *const *folders, size_t count, td_error *error)
{
    *allowed = (td_allowed_paths){.flag = flag, .folders = TD_NEW(char *, count)};
    if (!allowed->folders) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        char resolved[PATH_MAX];
        struct stat facts;

        if (!realpath(folders[i], resolved) || stat(resolved, &facts) != 0) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s: cannot open %s: %s", flag, folders[i],
                           strerror(errno));
        }
        if (!S_ISDIR(facts.st_mode)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s: %s is not a folder", flag, folders[i]);
        }
        allowed->folders[allowed->count] = td_format("%s", resolved);
        if (!allowed->folders[allowed->count++]) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

void td_allowed_paths_destroy(td_allowed_paths *allowed)
{
    for (size_t i = 0; i < allowed->count; i++) {
        td_free(allowed->folders[i]);
    }
    td_free(allowed->folders);
}

void td_allowed_paths_enter(const td_allowed_paths *allowed)
{
    entered = allowed;
}

// Both are resolved, so only the root ends with a slash.
static bool is_within(const char *path, const char *folder)
{
    const size_t size = strlen(folder);

    return strncmp(path, folder, size) == 0 && (size == 1 || path[size] == '/' || !path[size]);
}

static bool is_allowed(const char *resolved)
{
    for (size_t i = 0; i < entered->count; i++) {
        if (is_within(resolved, entered->folders[i])) {
            return true;
        }
    }
    return false;
}

// Resolves the longest leading part of the path that exists.
static bool resolve_existing(char resolved[PATH_MAX], const char *path)
{
    char part[PATH_MAX];

    if ((size_t)snprintf(part, sizeof part, "%s%s", path[0] == '/' ? "/." : "./", path) >=
        sizeof part) {
        return false;
    }
    while (!realpath(part, resolved)) {
        char *slash = strrchr(part, '/');

        // Some links lead where no path does, such as to a file that has been deleted.
        if (!slash || access(part, F_OK) == 0) {
            return false;
        }
        *slash = '\0';
    }
    return true;
}

// Cuts the path off before its last part of that name. False if it has none.
static bool leave_last(char *path, const char *part)
{
    char *last = NULL;

    for (char *at = path; (at = strstr(at, part)); at++) {
        last = at;
    }
    if (last) {
        *last = '\0';
    }
    return last != NULL;
}

static bool is_in_blobs(const char *resolved, const char *owner, const char *marker)
{
    char path[PATH_MAX];

    return (size_t)snprintf(path, sizeof path, "%s/blobs", owner) < sizeof path &&
           is_within(resolved, path) &&
           (size_t)snprintf(path, sizeof path, "%s/blobs/%s", owner, marker) < sizeof path &&
           access(path, F_OK) == 0;
}

// The folder is CACHE/MODEL/snapshots/COMMIT, or is in that one.
static bool is_blob_of(const char *resolved, const char *folder)
{
    char owner[PATH_MAX];

    return realpath(folder, owner) && is_allowed(owner) && leave_last(owner, "/snapshots/") &&
           (is_in_blobs(resolved, owner, ".") ||
            (leave_last(owner, "/") && is_in_blobs(resolved, owner, TD_SHARED_BLOBS_MARKER)));
}

static td_status refuse(const char *path, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%.500s leads outside the folders that %s names",
                   path, entered->flag);
}

td_status td_allowed_paths_check_folder(const char *folder, td_error *error)
{
    char resolved[PATH_MAX];

    if (!entered || (resolve_existing(resolved, folder) && is_allowed(resolved))) {
        return TD_OK;
    }
    return refuse(folder, error);
}

// Fails if any part of the path has become a link since it was resolved.
static int open_without_links(char *resolved, int flags)
{
    int at = open("/", O_PATH | O_CLOEXEC);

    for (char *rest = resolved + 1; rest && at >= 0;) {
        const char *name = strsep(&rest, "/");
        const int next =
            openat(at, name, O_NOFOLLOW | (rest ? O_PATH | O_DIRECTORY | O_CLOEXEC : flags));
        const int cause = errno;

        close(at);
        errno = cause;
        at = next;
    }
    return at;
}

td_status td_allowed_paths_open(int *descriptor, const char *folder, const char *path, int flags,
                                td_error *error)
{
    char resolved[PATH_MAX];

    if (!entered) {
        *descriptor = open(path, flags);
        return TD_OK;
    }

    const bool exists = realpath(path, resolved) != NULL;
    const int cause = errno;
    if (!(exists || resolve_existing(resolved, path)) ||
        !(is_allowed(resolved) || is_blob_of(resolved, folder))) {
        return refuse(path, error);
    }
    errno = cause;
    *descriptor = exists ? open_without_links(resolved, flags) : -1;
    return TD_OK;
}
