// The folders that clients may load models from.
//
// Paths are judged once every link and `..` in them is resolved.
#ifndef TD_FILES_ALLOWED_PATHS_H
#define TD_FILES_ALLOWED_PATHS_H

#include "proto/core/base.h"
#include "proto/core/status.h"

// Zeroed, it allows nothing.
typedef struct {
    const char *flag; // that names them, for messages
    char **folders;
    size_t count;
} td_allowed_paths;

// Destroy it even if this fails.
td_status td_allowed_paths_init(td_allowed_paths *allowed, const char *flag,
                                const char *const *folders, size_t count, td_error *error);
void td_allowed_paths_destroy(td_allowed_paths *allowed);

// From here on, the checks below hold the calling thread to these folders. They pass on any other
// thread, so the code that reads a checkpoint need not know who asked for it.
void td_allowed_paths_enter(const td_allowed_paths *allowed);

// The folder need not exist, and the refusal does not tell whether it does.
td_status td_allowed_paths_check_folder(const char *folder, td_error *error);

// Opens a file of `folder` as open(2) does, with -1 and errno if that fails. It is the very file
// that was judged, whatever links change meanwhile. A file in a snapshot of the Hugging Face cache
// may also be a link into that model's blobs, or into those that the cache's models share.
td_status td_allowed_paths_open(int *descriptor, const char *folder, const char *path, int flags,
                                td_error *error);

#endif
