// Pulls the one GGUF model that a tag chooses among a repository's files.
#ifndef TD_CLI_HUB_GGUF_H
#define TD_CLI_HUB_GGUF_H

#include "clients/cli/hub/fetch.h"

// Sets the job's commit and its listing. With `is_cached`, one short try is enough.
td_status td_pull_list_files(td_pull *job, bool is_cached, td_error *error);

// Fetches every part of the model, and sets the job's first part.
td_status td_pull_fetch_gguf(td_pull *job, td_error *error);

// Adds each whole GGUF model in the cache that the daemon would take, as td_pulled_models gives it.
// The job has an id without a tag, its folder, and no hub. Returns false if memory is short.
bool td_add_pulled_gguf(json_t *models, td_pull *job);

#endif
