// Finds a route, among all that the daemon has.
#ifndef TD_SERVER_HTTP_ROUTES_TABLE_H
#define TD_SERVER_HTTP_ROUTES_TABLE_H

#include "server/http/request.h"

// Answers a browser's preflight, whatever the path. The answer lies in the headers.
extern const td_route td_preflight_route;

// Fails with TD_NOT_FOUND. `rest` is the part of the path that names a model.
td_status td_route_at(const td_route **route, td_text *rest, const char *path, td_error *error);

#endif
