// Memory that is shared with the daemon.
#ifndef TD_CLIENT_REGION_H
#define TD_CLIENT_REGION_H

#include "clients/c/state.h"
#include "proto/wire/tensor.h"

// Whether the daemon shares these bytes. The span is valid until the regions change.
bool td_shares_find(td_payload *span, const td_shares *regions, const void *data, size_t size);

// Offers the daemon a staging region of `size` bytes, unless that has been tried.
tensord_status td_shares_stage(tensord_client *client, size_t size, tensord_error *error);

#endif
