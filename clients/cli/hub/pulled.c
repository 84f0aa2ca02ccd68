// Looks through the cache's folders.
#include "clients/cli/hub/pulled.h"

#include <dirent.h>
#include <stdlib.h>

#include "clients/cli/hub/gguf.h"
#include "clients/cli/hub/pull.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

// It passes over a model that is not whole, or would be refused. False if memory is short.
static bool add_models_of(json_t *models, const char *id)
{
    td_pull job = {.id = id};
    json_t *config = NULL;
    td_error ignored;

    if (td_hub_folder(&job.folder, id, &ignored) != TD_OK) {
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

td_status td_pulled_models(json_t **models, td_error *error)
{
    struct dirent **entries = NULL;
    char *cache;

    TD_TRY(td_hub_folder(&cache, "any", error));
    *strrchr(cache, '/') = '\0';

    const int count = scandir(cache, &entries, NULL, alphasort);
    td_status status =
        count < 0 && errno != ENOENT
            ? td_fail(error, TD_NOT_FOUND, "cannot read %.600s: %s", cache, strerror(errno))
            : TD_OK;

    *models = json_object();
    for (int i = 0; i < count; i++) {
        const char *id = td_hub_id_of_folder(entries[i]->d_name);

        if (status == TD_OK && id && !add_models_of(*models, id)) {
            status = td_fail_memory(error);
        }
        free(entries[i]); // scandir's
    }
    free(entries);
    td_free(cache);
    return status;
}
