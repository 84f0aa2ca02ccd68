// Reads the files of a model and its tokenizer. A failure names the file and the cause.
#ifndef TD_FILES_FILE_H
#define TD_FILES_FILE_H

#include <jansson.h>
#include <sys/stat.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// How a message goes on after the name of a file.
#define TD_FILE_CHANGED                                                                            \
    "changed while it was being read. Load it again once it is completely written"

// Whether a failure to read came from a lack of memory or descriptors, and not from the file.
static inline bool td_may_pass(td_status status)
{
    return status == TD_OUT_OF_MEMORY || status == TD_BUSY;
}

typedef struct {
    char *path;
    int descriptor;
    struct stat opened;
} td_file;

// True for a broken link too, so that reading it can say what is wrong.
bool td_file_exists(const char *folder, const char *name);

// It fails with TD_NOT_FOUND only where td_file_exists is false, and it refuses a Git LFS pointer,
// and a file outside the thread's td_allowed_paths. Close the file even if this fails.
td_status td_file_open(td_file *file, const char *folder, const char *name, td_error *error);
void td_file_close(td_file *file);

// Any thread may call these. The size is that at the opening.
uint64_t td_file_size(const td_file *file);
td_status td_file_read_at(const td_file *file, void *out, size_t size, uint64_t position,
                          td_error *error);
td_status td_file_check_unchanged(const td_file *file, td_error *error);

// Reads a whole file of up to 256 MiB. It fails as td_file_open does.
td_status td_file_read(td_text *bytes, const char *folder, const char *name, td_error *error);
void td_file_free(td_text bytes);

// The text in a file's bytes, without a UTF-8 byte-order mark. It refuses UTF-16 and empty files.
td_status td_file_text(td_text *text, td_text bytes, td_error *error);

// A flag beside Jansson's: the file may hold a list.
#define TD_JSON_LIST_TOO ((size_t)1 << 31)

// Reads a file that holds a JSON object, as td_json_parse_python does with `flags`. The caller owns
// it.
td_status td_file_read_json(json_t **object, const char *folder, const char *name, size_t flags,
                            td_error *error);

// The same, but gives NULL if there is no such file.
td_status td_file_read_optional_json(json_t **object, const char *folder, const char *name,
                                     size_t flags, td_error *error);

#endif
