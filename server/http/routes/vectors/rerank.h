// POST /v1/rerank and /v2/rerank, as Cohere and Jina have them, and /rerank, as
// text-embeddings-inference does.
#ifndef TD_SERVER_HTTP_ROUTES_RERANK_H
#define TD_SERVER_HTTP_ROUTES_RERANK_H

#include "server/http/request.h"

extern const td_route td_cohere_rerank_route, td_cohere_v2_rerank_route, td_tei_rerank_route;

#endif
