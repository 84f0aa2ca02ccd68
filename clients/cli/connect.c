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

static bool is_on_demand(const tensord_value *model)
{
    return tensord_value_bool(tensord_value_find(model, "on_demand"));
}

// A GGUF model of a folder is OWNER:TAG, and a call may leave the tag out.
static bool has_alias(const tensord_value *model, const char *name)
{
    const td_text own = td_text_of(tensord_value_find(model, "name"));
    const size_t size = strlen(name);

    return td_text_equals(td_text_of(tensord_value_find(model, "source")), name) ||
           (is_on_demand(model) && own.size > size && own.data[size] == ':' &&
            memcmp(own.data, name, size) == 0);
}

const tensord_value *td_find_model(const tensord_value *info, const char *name)
{
    const tensord_value *models = tensord_value_find(info, "models");
    const tensord_value *by_alias = NULL;

    for (size_t i = 0; i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);
        const td_text found = td_text_of(tensord_value_find(model, "name"));
        const td_text kind = td_text_of(tensord_value_find(model, "architecture"));

        if (name ? td_text_equals(found, name)
                 : !td_text_equals(kind, "unet") && !is_on_demand(model)) {
            return model;
        }
        if (name && !by_alias && has_alias(model, name)) {
            by_alias = model;
        }
    }
    return by_alias;
}

const tensord_value *td_find_model_for(const tensord_value *info, const char *name,
                                       const char *task)
{
    const tensord_value *models = tensord_value_find(info, "models");

    for (size_t i = 0; !name && i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);
        const tensord_value *tasks = tensord_value_find(model, "tasks");

        for (size_t j = 0; !is_on_demand(model) && j < tensord_value_count(tasks); j++) {
            if (td_text_equals(td_text_of(tensord_value_at(tasks, j)), task)) {
                return model;
            }
        }
    }
    return td_find_model(info, name);
}

static tensord_status ask_info(const tensord_result **info, tensord_call **call,
                               tensord_client *client, tensord_error *error)
{
    const tensord_status status = tensord_info(call, client, false, error);

    return status == TENSORD_OK ? tensord_wait(info, *call, error) : status;
}

// Any call makes the daemon load a model of its folder, or say what is wrong with the name.
tensord_status td_info_with_model(const tensord_result **info, tensord_call **call,
                                  tensord_client *client, const char *name, tensord_error *error)
{
    tensord_text_options options = TENSORD_TEXT_DEFAULTS;
    tensord_status status = ask_info(info, call, client, error);

    if (status != TENSORD_OK || !name || td_find_model((*info)->value, name)) {
        return status;
    }
    tensord_release(*call);
    options.model = name;
    status = tensord_detokenize(call, client, &(int32_t){0}, 0, &options, error);
    status = status == TENSORD_OK ? tensord_wait(NULL, *call, error) : status;
    tensord_release(*call);
    *call = NULL;
    if (status != TENSORD_OK && status != TENSORD_UNSUPPORTED) {
        return status;
    }

    // A model that takes only ids refuses that call, once it is loaded.
    const tensord_error refusal = *error;
    const tensord_status asked = ask_info(info, call, client, error);
    if (asked != TENSORD_OK || status == TENSORD_OK || td_find_model((*info)->value, name)) {
        return asked;
    }
    *error = refusal;
    return status;
}
