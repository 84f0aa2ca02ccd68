// GET /metrics.
#ifndef TD_SERVER_HTTP_ROUTES_METRICS_H
#define TD_SERVER_HTTP_ROUTES_METRICS_H

#include "server/http/request.h"

extern const td_route td_metrics_route;

#endif
