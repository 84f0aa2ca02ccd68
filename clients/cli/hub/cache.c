// The file-system side of a pull.
#include "clients/cli/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/output.h"

#define LONGEST_BELOW_FOLDER 512 // "/snapshots/", a commit, a file name and a suffix

__attribute__((format(printf, 1, 2))) static td_path path_of(const char *format, ...)
{
    td_path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

static td_status fail_on(const char *action, const char *path, td_error *error)
{
    return td_fail(error, TD_INTERNAL, "cannot %s %s: %s", action, path, strerror(errno));
}

// If it fails, `path` is left as the folder that could not be made.
static bool try_make_parents(td_path *path)
{
    for (char *slash = path->text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path->text, 0777) != 0 && errno != EEXIST) {
            return false;
        }
        *slash = '/';
    }
    return true;
}

static td_status make_parents(td_path path, td_error *error)
{
    if (!try_make_parents(&path)) {
        return td_fail(error, TD_INTERNAL,
                       "cannot create %s: %s. HF_HOME or HF_HUB_CACHE moves the cache", path.text,
                       strerror(errno));
    }
    return TD_OK;
}

static td_status create(int *descriptor, const char *path, td_error *error)
{
    TD_TRY(make_parents(path_of("%s", path), error));
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return *descriptor >= 0 ? TD_OK : fail_on("write", path, error);
}

// Where to build something before it is renamed into place. Readers of the cache look only in the
// folders below.
static td_path scratch_path(const char *folder)
{
    const td_path path = path_of("%s/.tensorctl-%ld", folder, (long)getpid());

    unlink(path.text);
    return path;
}

static td_status move_into_place(const char *from, const td_path *to, td_error *error)
{
    td_status status = make_parents(*to, error);

    if (status == TD_OK && rename(from, to->text) != 0) {
        status = fail_on("write", to->text, error);
    }
    if (status != TD_OK) {
        unlink(from);
    }
    return status;
}

td_status td_cache_use_system(td_error *error)
{
    td_path path = {TD_SYSTEM_CACHE "/"};

    umask(022);
    if (!try_make_parents(&path) || access(path.text, W_OK) != 0) {
        return td_fail(error, TD_INTERNAL, "cannot write to " TD_SYSTEM_CACHE ": %s%s",
                       strerror(errno), errno == EACCES ? ". Run this with sudo" : "");
    }
    return setenv("HF_HUB_CACHE", TD_SYSTEM_CACHE, 1) == 0 ? TD_OK : td_fail_memory(error);
}

td_status td_cache_check_folder(const char *folder, td_error *error)
{
    if (strlen(folder) + LONGEST_BELOW_FOLDER >= PATH_MAX) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the cache's path is too long: %s", folder);
    }
    return TD_OK;
}

td_path td_cache_snapshot(const char *folder, const char *commit, const char *name)
{
    return path_of("%s/snapshots/%s%s%s", folder, commit, name ? "/" : "", name ? name : "");
}

bool td_cache_has(const char *folder, const char *commit, const char *name)
{
    return access(td_cache_snapshot(folder, commit, name).text, F_OK) == 0;
}

static td_path absence_path(const char *folder, const char *commit, const char *name)
{
    return path_of("%s/.no_exist/%s/%s", folder, commit, name);
}

bool td_cache_is_marked_absent(const char *folder, const char *commit, const char *name)
{
    return access(absence_path(folder, commit, name).text, F_OK) == 0;
}

// The mark only saves a request, so failing to make it is no error.
void td_cache_mark_absent(const char *folder, const char *commit, const char *name)
{
    td_error ignored;
    int descriptor;

    if (create(&descriptor, absence_path(folder, commit, name).text, &ignored) == TD_OK) {
        close(descriptor);
    }
}

bool td_cache_read_ref(char commit[static TD_COMMIT_DIGITS + 1], const char *folder)
{
    FILE *file = fopen(path_of("%s/refs/main", folder).text, "re");

    commit[file ? fread(commit, 1, TD_COMMIT_DIGITS, file) : 0] = '\0';
    if (file) {
        fclose(file);
    }
    return strspn(commit, "0123456789abcdef") == TD_COMMIT_DIGITS;
}

td_status td_cache_write_ref(const char *folder, const char *commit, td_error *error)
{
    const td_path ref = path_of("%s/refs/main", folder);
    char current[TD_COMMIT_DIGITS + 1];
    int descriptor;

    if (td_cache_read_ref(current, folder) && strcmp(current, commit) == 0) {
        return TD_OK; // so that a complete cache may be read-only
    }
    const td_path scratch = scratch_path(folder);
    TD_TRY(create(&descriptor, scratch.text, error));

    // No newline: huggingface_hub takes the whole file as the commit.
    const bool written =
        write(descriptor, commit, TD_COMMIT_DIGITS) == TD_COMMIT_DIGITS && fsync(descriptor) == 0;
    const td_status status =
        written ? move_into_place(scratch.text, &ref, error) : fail_on("write", ref.text, error);
    close(descriptor);
    unlink(scratch.text);
    return status;
}

static td_path blob_path(const char *folder, const td_hub_file *file, const char *suffix)
{
    return path_of("%s/blobs/%s%s", folder, file->digest, suffix);
}

bool td_cache_has_blob(const char *folder, const td_hub_file *file)
{
    struct stat blob;

    return stat(blob_path(folder, file, "").text, &blob) == 0 &&
           (file->size == 0 || (uint64_t)blob.st_size == file->size);
}

td_status td_cache_lock(int *descriptor, const char *folder, const td_hub_file *file,
                        td_error *error)
{
    const char *model = strrchr(folder, '/');
    const td_path path =
        path_of("%.*s/.locks%s/%s.lock", (int)(model - folder), folder, model, file->digest);

    // Where the file system has no locks, the checksum still keeps a mixed file out.
    TD_TRY(create(descriptor, path.text, error));
    if (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        td_report("waiting for another download of %s", file->name);
        flock(*descriptor, LOCK_EX);
    }
    return TD_OK;
}

td_status td_cache_open_partial(int *descriptor, const char *folder, const td_hub_file *file,
                                td_error *error)
{
    return create(descriptor, blob_path(folder, file, ".incomplete").text, error);
}

// Computes the kind of digest that the hub gave. Git hashes "blob SIZE\0" and then the content.
static bool compute_digest(char *hex, EVP_MD_CTX *context, bool is_git, int descriptor)
{
    unsigned char block[1 << 16];
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_size = 0;
    char header[32];
    const off_t size = lseek(descriptor, 0, SEEK_END);
    const int header_size = snprintf(header, sizeof header, "blob %lld", (long long)size) + 1;

    bool ok = size >= 0 && EVP_DigestInit_ex(context, is_git ? EVP_sha1() : EVP_sha256(), NULL) &&
              (!is_git || EVP_DigestUpdate(context, header, (size_t)header_size));
    for (off_t at = 0; ok && at < size;) {
        const ssize_t got = pread(descriptor, block, sizeof block, at);
        ok = got > 0 && EVP_DigestUpdate(context, block, (size_t)got);
        at += got;
    }
    ok = ok && EVP_DigestFinal_ex(context, digest, &digest_size);
    for (size_t i = 0; ok && i < digest_size; i++) {
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    }
    return ok;
}

td_status td_cache_keep_partial(bool *is_intact, const char *folder, const td_hub_file *file,
                                int descriptor, td_error *error)
{
    const td_path partial = blob_path(folder, file, ".incomplete");
    char digest[2 * EVP_MAX_MD_SIZE + 1] = "";
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    const bool computed =
        context &&
        compute_digest(digest, context, strlen(file->digest) == TD_SHA1_DIGITS, descriptor);

    EVP_MD_CTX_free(context);
    if (!computed) {
        return fail_on("compute the checksum of", partial.text, error);
    }
    *is_intact = strcmp(digest, file->digest) == 0;
    if (!*is_intact) {
        return ftruncate(descriptor, 0) == 0 ? TD_OK : fail_on("write", partial.text, error);
    }
    if (fsync(descriptor) != 0 || rename(partial.text, blob_path(folder, file, "").text) != 0) {
        return fail_on("write", partial.text, error);
    }
    return TD_OK;
}

td_status td_cache_link(const char *folder, const td_hub_file *file, td_error *error)
{
    const td_path place = td_cache_snapshot(folder, file->commit, file->name);
    const td_path scratch = scratch_path(folder);
    td_path blob = path_of("../../blobs/%s", file->digest);

    for (const char *slash = file->name; (slash = strchr(slash + 1, '/'));) {
        blob = path_of("../%s", blob.text);
    }
    if (symlink(blob.text, scratch.text) == 0) {
        return move_into_place(scratch.text, &place, error);
    }
    if (errno == EPERM || errno == EOPNOTSUPP) {
        // A file system with no links, such as FAT, holds the file itself in the snapshot.
        return move_into_place(blob_path(folder, file, "").text, &place, error);
    }
    return fail_on("write", place.text, error);
}
