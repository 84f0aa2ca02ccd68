// The files that the command line names, with those in its folders.
#ifndef TD_CLI_CORPUS_FILES_H
#define TD_CLI_CORPUS_FILES_H

#include <sys/stat.h>

#include "clients/cli/corpus/options.h"

typedef struct {
    char *path; // NULL is standard input
    bool is_in_folder;
    uint64_t size; // 0 if unknown
} td_corpus_file;

typedef struct {
    td_corpus_file *items;
    size_t count;
    size_t capacity;
    uint64_t size;   // of them all; 0 if one's is unknown
    bool is_several; // or may become so, as a folder's may
} td_corpus_files;

// A folder's files come in the order of their names' bytes, without the hidden ones and without
// the `outputs` (paths, with NULL at their end) and standard output. The caller frees the list even
// after a failure.
td_status td_corpus_files_list(td_corpus_files *files, const td_corpus_options *options,
                               const char *const *outputs, td_error *error);
void td_corpus_files_free(td_corpus_files *files);

// Whether a part of this path starts with a dot, or is what macOS adds to a zip archive.
bool td_is_hidden(const char *path);

#endif
