// How a command reaches the daemon.
#ifndef TD_CLI_CONNECT_H
#define TD_CLI_CONNECT_H

#include "clients/c/tensord.h"

// The flags of every command that talks to the daemon, filling a tensord_connect_options.
// clang-format off
#define TD_CONNECT_FLAGS(options)                                                                  \
    {"address", "ADDRESS", "unix:PATH, tcp:HOST:PORT or tls:HOST:PORT (default: $TENSORD_ADDRESS)", \
     'a', .string = &(options).address},                                                           \
    {"token-file", "PATH", "File with the daemon's token (default: $TENSORD_TOKEN_FILE)",          \
     .string = &(options).token_file},                                                             \
    {"ca-file", "PATH", "CAs to trust for tls: (default: $TENSORD_CA_FILE, else the system's)",    \
     .string = &(options).ca_file}

// The flags of every command that calls a model, filling any method's options.
#define TD_MODEL_FLAGS(options)                                                                    \
    {"model", "NAME", "The model (default: the first that can do this)", 'm', .string = &(options).model}, \
    {"cache-salt", "TEXT", "Share cached prefixes only with calls that have this salt",            \
     .string = &(options).cache_salt}
// clang-format on

// As tensord_connect, but it gives a daemon that was only just started a moment to listen, so that
// `tensord ... & tensorctl ...` works.
tensord_status td_connect(tensord_client **client, const tensord_connect_options *options,
                          tensord_error *error);

// The daemon's info, once it has loaded the model of that name, which may be NULL.
tensord_status td_info_with_model(const tensord_result **info, tensord_call **call,
                                  tensord_client *client, const char *name, tensord_error *error);

// The entry of that name in info's models. For NULL it is the default language model. NULL if none.
const tensord_value *td_find_model(const tensord_value *info, const char *name);

// The same, but for NULL it is the first model that can do the task, such as "embed".
const tensord_value *td_find_model_for(const tensord_value *info, const char *name,
                                       const char *task);

#endif
