// Looks through the cache's folders.
#include "clients/cli/hub/pulled.h"

#include <dirent.h>
#include <stdlib.h>

#include "clients/cli/hub/gguf.h"
#include "clients/cli/hub/pull.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

#define PREFIX "models--"

// It passes over a model that is not whole, or would be refused. False if memory is short.
static bool add_models_of(json_t *models, const char *id)
{
    td_pull job = {.id = id};
    json_t *config = NULL;
    td_error ignored;

    if (td_hub_tag(id) || td_hub_folder(&job.folder, id, &ignored) != TD_OK) {
        return true;
    }
    if (td_pull_is_servable(&job)) {
        td_pull_read_json(&config, &job, TD_HUB_CONFIG, &ignored);
    }

    const bool complete = (!config || json_object_set_new(models, id, config) == 0) &&
                          td_add_pulled_gguf(models, &job);
    td_free(job.folder);
    return complete;
}

static int is_of_model(const struct dirent *entry)
{
    return strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0;
}

// False if memory is short.
static bool add_folder(json_t *models, char *name)
{
    char *id = name + strlen(PREFIX);
    char *separator = strstr(id, "--");

    if (separator) {
        *separator = '/';
        memmove(separator + 1, separator + 2, strlen(separator + 2) + 1);
    }
    return add_models_of(models, id);
}

td_status td_pulled_models(json_t **models, td_error *error)
{
    struct dirent **entries = NULL;
    char *cache;

    TD_TRY(td_hub_folder(&cache, "any", error));
    *strrchr(cache, '/') = '\0';

    const int count = scandir(cache, &entries, is_of_model, alphasort);
    td_status status =
        count < 0 && errno != ENOENT
            ? td_fail(error, TD_NOT_FOUND, "cannot read %.600s: %s", cache, strerror(errno))
            : TD_OK;

    *models = json_object();
    for (int i = 0; i < count; i++) {
        if (status == TD_OK && !add_folder(*models, entries[i]->d_name)) {
            status = td_fail_memory(error);
        }
        free(entries[i]); // scandir's
    }
    free(entries);
    td_free(cache);
    return status;
}
