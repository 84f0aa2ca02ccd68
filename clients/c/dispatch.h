// Gives the chunks and responses that have been read to their calls.
#ifndef TD_CLIENT_DISPATCH_H
#define TD_CLIENT_DISPATCH_H

#include "clients/c/tensord.h"

// Fails if the connection cannot go on: the daemon refused it, or a reply cannot be read.
tensord_status td_dispatch_replies(tensord_client *client, tensord_error *error);

#endif
