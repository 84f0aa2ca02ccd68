// The page at /, whose files are built into the binary.
#ifndef TD_SERVER_HTTP_PAGE_H
#define TD_SERVER_HTTP_PAGE_H

#include "server/http/request.h"

const td_route *td_page_route_at(const char *path); // or NULL

#endif
