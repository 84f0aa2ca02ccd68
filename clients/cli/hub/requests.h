// Requests to a Hugging Face hub, set up from the variables that huggingface_hub reads.
#ifndef TD_CLI_HUB_REQUESTS_H
#define TD_CLI_HUB_REQUESTS_H

#include "clients/cli/progress.h"
#include "proto/core/buffer.h"
#include "proto/core/status.h"

#define TD_COMMIT_DIGITS 40
#define TD_SHA1_DIGITS 40
#define TD_SHA256_DIGITS 64

typedef struct td_hub td_hub;

typedef struct {
    const char *name; // in the repository
    bool exists;
    char commit[TD_COMMIT_DIGITS + 1]; // for a file that does not exist, it may be empty
    char digest[TD_SHA256_DIGITS + 1]; // a large file's SHA-256, or a small one's id in git
    uint64_t size;                     // 0 if the hub did not say
} td_hub_file;

// Whether a switch such as HF_HUB_OFFLINE is on.
bool td_hub_switch(const char *variable);

// The variable that forbids all requests, or NULL.
const char *td_hub_offline_switch(void);

// For the model `id`, whose tag it ignores. It sends nothing yet.
td_status td_hub_open(td_hub **hub, const char *id, td_error *error);
void td_hub_close(td_hub *hub); // accepts NULL

// The requests fail with TD_BUSY when another try may succeed.

// After such a failure: the seconds that the hub asked us to wait first, or 0.
int64_t td_hub_wait_asked(const td_hub *hub);

// Asks about a file. With `has_cached_copy`, a silent hub by default gets only a few seconds.
td_status td_hub_look_up(td_hub_file *file, td_hub *hub, const char *revision, const char *name,
                         bool has_cached_copy, td_error *error);

// Reads only the JSON at the start of a safetensors file. Free it even if this fails.
td_status td_hub_read_header(td_buffer *header, td_hub *hub, const char *commit, const char *name,
                             td_error *error);

// Reads the first `size` bytes of a file.
td_status td_hub_read_start(char *out, size_t size, td_hub *hub, const char *commit,
                            const char *name, td_error *error);

// Reads the JSON that lists the main branch's commit and its files. Free it even if this fails.
td_status td_hub_describe_model(td_buffer *json, td_hub *hub, bool has_cached_copy,
                                td_error *error);

// Appends to `descriptor` the part of the file that it does not hold yet.
td_status td_hub_download(td_hub *hub, const td_hub_file *file, int descriptor,
                          td_progress *progress, td_error *error);

#endif
