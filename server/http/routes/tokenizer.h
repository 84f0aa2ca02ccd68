// POST /tokenize and /detokenize, and GET /tokenizer_info.
#ifndef TD_SERVER_HTTP_ROUTES_TOKENIZER_H
#define TD_SERVER_HTTP_ROUTES_TOKENIZER_H

#include "server/http/request.h"

extern const td_route td_tokenize_route, td_detokenize_route, td_tokenizer_info_route;

#endif
