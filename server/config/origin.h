// The origins that --allow-origin names.
#ifndef TD_SERVER_CONFIG_ORIGIN_H
#define TD_SERVER_CONFIG_ORIGIN_H

#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_ANY_ORIGIN "*"

// Checks `value`, and gives the start of it that a browser would send, which has no final slash
// and no default port.
td_status td_origin_parse(td_text *origin, const char *value, td_error *error);

#endif
