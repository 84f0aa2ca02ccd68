// Finding the daemon and its token.
#ifndef TD_CLIENT_DIAL_H
#define TD_CLIENT_DIAL_H

#include "clients/c/tensord.h"
#include "proto/wire/address.h"

// Connects to the options' address or to the first default that answers, and names it in `found`.
tensord_status td_dial(int *descriptor, td_address *found, const tensord_connect_options *options,
                       tensord_error *error);

// Connects to an address that td_dial found.
tensord_status td_dial_again(int *descriptor, const td_address *found, int64_t timeout_ms,
                             tensord_error *error);

// The token that the options or the environment give, or NULL. The caller frees it with td_free.
tensord_status td_dial_token(char **token, const tensord_connect_options *options,
                             tensord_error *error);

#endif
