// The models in the Hugging Face cache that the daemon could serve.
#ifndef TD_CLI_HUB_PULLED_H
#define TD_CLI_HUB_PULLED_H

#include <jansson.h>

#include "proto/core/status.h"

// Gives an object with each one's id as a key, in order, and its config.json. It sends nothing.
td_status td_pulled_models(json_t **models, td_error *error);

#endif
