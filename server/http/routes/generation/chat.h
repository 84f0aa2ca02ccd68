// POST /v1/chat/completions.
#ifndef TD_SERVER_HTTP_ROUTES_CHAT_H
#define TD_SERVER_HTTP_ROUTES_CHAT_H

#include "server/http/request.h"

extern const td_route td_chat_route;

#endif
