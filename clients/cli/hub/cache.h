// One model's folder in the Hugging Face cache, laid out as huggingface_hub does it:
//
//   blobs/DIGEST              a file's content; DIGEST.incomplete while it is being fetched
//   snapshots/COMMIT/NAME     a link to a blob
//   .no_exist/COMMIT/NAME     marks a file that the commit lacks
//   refs/main                 the commit that the model's id stands for
//
// Each of these appears in one step, and only once it is whole.
#ifndef TD_CLI_HUB_CACHE_H
#define TD_CLI_HUB_CACHE_H

#include <limits.h>

#include "clients/cli/hub/requests.h"

// What HF_HUB_CACHE is in deploy/systemd/tensord.service.
#define TD_SYSTEM_CACHE "/var/lib/tensord/hub"

typedef struct {
    char text[PATH_MAX];
} td_path;

// Points this process at TD_SYSTEM_CACHE, and makes what it creates readable by the service's user.
td_status td_cache_use_system(td_error *error);

// `folder` is from td_hub_folder, and short enough that any path below it fits.
td_status td_cache_check_folder(const char *folder, td_error *error);

td_path td_cache_snapshot(const char *folder, const char *commit, const char *name); // or NULL
bool td_cache_has(const char *folder, const char *commit, const char *name);

bool td_cache_is_marked_absent(const char *folder, const char *commit, const char *name);
void td_cache_mark_absent(const char *folder, const char *commit, const char *name);

// False if there is no main ref.
bool td_cache_read_ref(char commit[static TD_COMMIT_DIGITS + 1], const char *folder);
td_status td_cache_write_ref(const char *folder, const char *commit, td_error *error);

// Whether the file's blob is there, at the right size.
bool td_cache_has_blob(const char *folder, const td_hub_file *file);

// Waits for the blob's lock, which huggingface_hub honours too. Closing the descriptor frees it.
td_status td_cache_lock(int *descriptor, const char *folder, const td_hub_file *file,
                        td_error *error);

// Opens the blob's incomplete file, with whatever an earlier pull left in it.
td_status td_cache_open_partial(int *descriptor, const char *folder, const td_hub_file *file,
                                td_error *error);

// Turns the incomplete file into the blob, or empties it if its checksum is wrong.
td_status td_cache_keep_partial(bool *is_intact, const char *folder, const td_hub_file *file,
                                int descriptor, td_error *error);

// Puts the blob into the snapshot of the file's commit.
td_status td_cache_link(const char *folder, const td_hub_file *file, td_error *error);

#endif
