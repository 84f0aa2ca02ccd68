// Walks folders.
#include "clients/cli/corpus/files.h"

#include <fts.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "proto/wire/message.h"

bool td_is_hidden(const char *path)
{
    for (td_text part = {path, 0}; *part.data; part.data += strspn(part.data, "/")) {
        part.size = strcspn(part.data, "/");
        if (td_text_equals(part, "__MACOSX") ||
            (part.data[0] == '.' && !td_text_equals(part, ".") && !td_text_equals(part, ".."))) {
            return true;
        }
        part.data += part.size;
    }
    return false;
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static bool is_output(const struct stat *file, const char *const *outputs)
{
    struct stat output;

    for (; *outputs; outputs++) {
        if (stat(*outputs, &output) == 0 && is_same(file, &output)) {
            return true;
        }
    }
    return fstat(STDOUT_FILENO, &output) == 0 && is_same(file, &output);
}

static td_status add(td_corpus_files *files, const char *path, const struct stat *file,
                     bool is_in_folder, td_error *error)
{
    if (!td_reserve(&files->items, &files->capacity, files->count + 1, sizeof *files->items)) {
        return td_fail_memory(error);
    }
    td_corpus_file *added = &files->items[files->count++];

    *added = (td_corpus_file){
        .path = path ? td_format("%s", path) : NULL,
        .is_in_folder = is_in_folder,
        .size = S_ISREG(file->st_mode) ? (uint64_t)file->st_size : 0,
    };
    files->size += added->size;
    return path && !added->path ? td_fail_memory(error) : TD_OK;
}

static td_status cannot_read(const char *path, int cause, td_error *error)
{
    return td_fail(error, TD_NOT_FOUND, "cannot read %.600s: %s", path, strerror(cause));
}

static int by_name(const FTSENT **one, const FTSENT **other)
{
    return strcmp((*one)->fts_name, (*other)->fts_name);
}

static td_status walk(td_corpus_files *files, FTS *tree, const char *const *outputs,
                      td_error *error)
{
    for (FTSENT *entry; (entry = fts_read(tree));) {
        const int info = entry->fts_info;

        if (entry->fts_level > FTS_ROOTLEVEL && td_is_hidden(entry->fts_name)) {
            fts_set(tree, entry, FTS_SKIP);
        } else if (info == FTS_DNR || info == FTS_ERR || info == FTS_NS || info == FTS_SLNONE) {
            return cannot_read(entry->fts_path, info == FTS_SLNONE ? ENOENT : entry->fts_errno,
                               error);
        } else if (info == FTS_F && !is_output(entry->fts_statp, outputs)) {
            TD_TRY(add(files, entry->fts_path, entry->fts_statp, true, error));
        }
    }
    return errno != 0 ? cannot_read("the folder", errno, error) : TD_OK;
}

// Links are followed, as the hub's cache is made of them.
static td_status add_folder(td_corpus_files *files, const char *path, const char *const *outputs,
                            td_error *error)
{
    const size_t before = files->count;
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL, by_name);

    if (!tree) {
        return cannot_read(path, errno, error);
    }
    const td_status status = walk(files, tree, outputs, error);

    fts_close(tree);
    files->is_several = true;
    return status == TD_OK && files->count == before
               ? td_fail(error, TD_NOT_FOUND, "the folder %.600s holds no file to read", path)
               : status;
}

td_status td_corpus_files_list(td_corpus_files *files, const td_corpus_options *options,
                               const char *const *outputs, td_error *error)
{
    const td_strings *paths = &options->paths;
    bool has_pipe = false;

    files->is_several = paths->count > 1;
    for (size_t i = 0; i < TD_MAX(paths->count, 1); i++) {
        const char *path =
            paths->count > 0 && strcmp(paths->items[i], "-") != 0 ? paths->items[i] : NULL;
        struct stat file;

        if ((path ? stat(path, &file) : fstat(STDIN_FILENO, &file)) != 0) {
            const bool may_be_text = errno == ENOENT && !options->operand;

            return td_fail(error, TD_NOT_FOUND, "cannot read %.600s: %s%s",
                           path ? path : "standard input", strerror(errno),
                           may_be_text ? ". For the words themselves, use --text" : "");
        }
        if (path && S_ISDIR(file.st_mode)) {
            TD_TRY(add_folder(files, path, outputs, error));
        } else if (!S_ISREG(file.st_mode) || !is_output(&file, outputs)) {
            has_pipe |= !S_ISREG(file.st_mode);
            TD_TRY(add(files, path, &file, false, error));
        } else if (paths->count <= 1) { // among several, it is what a pattern such as * matched
            return td_fail(error, TD_INVALID_ARGUMENT, "%.600s is both the input and the output",
                           path ? path : "standard input");
        }
    }
    files->size = has_pipe ? 0 : files->size;
    return TD_OK;
}

void td_corpus_files_free(td_corpus_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        td_free(files->items[i].path);
    }
    td_free(files->items);
}
