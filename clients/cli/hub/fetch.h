// Brings single files of one commit into the cache, and tries again where that may help.
#ifndef TD_CLI_HUB_FETCH_H
#define TD_CLI_HUB_FETCH_H

#include <jansson.h>
#include <limits.h>

#include "clients/cli/hub/requests.h"

#define TD_HUB_CONFIG "config.json"
#define TD_HUB_WEIGHTS "model.safetensors"

typedef struct {
    const char *id;
    bool is_forced;
    bool is_quiet;
    bool is_for_service;
    bool is_unchecked; // it takes a model that the daemon would refuse
    char *folder;
    char commit[TD_COMMIT_DIGITS + 1];
    td_hub *hub; // NULL to make do with what is cached

    // For an id with a tag.
    json_t *listing; // the paths that the hub has, once it has been asked
    char first_part[NAME_MAX + 1];
} td_pull;

// Turns the error into the refusal of a model that the daemon would not serve.
td_status td_pull_refuse(const td_pull *job, td_error *error);

// What the hub's API says of the main branch. With `has_cached_copy`, it tries only once.
td_status td_pull_describe_model(json_t **model, const td_pull *job, bool has_cached_copy,
                                 td_error *error);

td_status td_pull_look_up(td_hub_file *file, const td_pull *job, const char *revision,
                          const char *name, td_error *error);

// Brings a file into the snapshot, if the commit has it. `names` ends with NULL.
td_status td_pull_fetch(bool *exists, const td_pull *job, const char *name, td_error *error);
td_status td_pull_fetch_required(const td_pull *job, const char *name, td_error *error);
td_status td_pull_fetch_optional(const td_pull *job, const char *const *names, td_error *error);

// Of a file that is in the snapshot.
td_status td_pull_read_json(json_t **value, const td_pull *job, const char *name, td_error *error);

// Of a safetensors file on the hub, whose tensors are not downloaded.
td_status td_pull_read_header(json_t **header, const td_pull *job, const char *name,
                              td_error *error);

// Of any file on the hub.
td_status td_pull_read_start(char *out, size_t size, const td_pull *job, const char *name,
                             td_error *error);

#endif
