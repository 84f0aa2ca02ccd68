// Finds the daemon, with a little patience, and its model.
#include "clients/cli/connect.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/output.h"
#include "proto/wire/message.h"

#define GRACE_SECONDS 0.5
#define PAUSE_US 5000

// A proxy listens whether or not its daemons do, and a refused certificate stays refused.
static bool is_proxy(const tensord_connect_options *options)
{
    const char *address = options->address ? options->address : getenv("TENSORD_ADDRESS");
    return address && strncmp(address, "tls:", strlen("tls:")) == 0;
}

tensord_status td_connect(tensord_client **client, const tensord_connect_options *options,
                          tensord_error *error)
{
    const double deadline = td_seconds() + GRACE_SECONDS;
    tensord_connect_options once = *options;

    once.reconnect_timeout_ms = 0; // a command reports a daemon that goes away
    for (;;) {
        const tensord_status status = tensord_connect(client, &once, error);
        if (status != TENSORD_UNAVAILABLE || is_proxy(options) || td_seconds() >= deadline) {
            return status;
        }
        usleep(PAUSE_US);
    }
}

const tensord_value *td_find_model(const tensord_value *info, const char *name)
{
    const tensord_value *models = tensord_value_find(info, "models");
    const tensord_value *by_source = NULL;

    for (size_t i = 0; i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);
        const td_text found = td_text_of(tensord_value_find(model, "name"));
        const td_text kind = td_text_of(tensord_value_find(model, "architecture"));

        if (name ? td_text_equals(found, name) : !td_text_equals(kind, "unet")) {
            return model;
        }
        if (name && !by_source &&
            td_text_equals(td_text_of(tensord_value_find(model, "source")), name)) {
            by_source = model;
        }
    }
    return by_source;
}

const tensord_value *td_find_model_for(const tensord_value *info, const char *name,
                                       const char *task)
{
    const tensord_value *models = tensord_value_find(info, "models");

    for (size_t i = 0; !name && i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);
        const tensord_value *tasks = tensord_value_find(model, "tasks");

        for (size_t j = 0; j < tensord_value_count(tasks); j++) {
            if (td_text_equals(td_text_of(tensord_value_at(tasks, j)), task)) {
                return model;
            }
        }
    }
    return td_find_model(info, name);
}
