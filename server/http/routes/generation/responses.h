// POST /v1/responses, with nothing stored between requests.
#ifndef TD_SERVER_HTTP_ROUTES_RESPONSES_H
#define TD_SERVER_HTTP_ROUTES_RESPONSES_H

#include "server/http/request.h"

extern const td_route td_responses_route;

#endif
