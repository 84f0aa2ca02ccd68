// POST /v1/completions.
#ifndef TD_SERVER_HTTP_ROUTES_COMPLETION_H
#define TD_SERVER_HTTP_ROUTES_COMPLETION_H

#include "server/http/request.h"

extern const td_route td_completions_route;

#endif
