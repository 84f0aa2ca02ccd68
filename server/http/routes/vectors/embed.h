// POST /v1/embeddings, as OpenAI has it, and /embed, as text-embeddings-inference does.
#ifndef TD_SERVER_HTTP_ROUTES_EMBED_H
#define TD_SERVER_HTTP_ROUTES_EMBED_H

#include "server/http/request.h"

extern const td_route td_openai_embed_route, td_tei_embed_route;

#endif
