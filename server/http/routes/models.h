// GET /v1/models, and /v1/models/NAME. Neither loads a model.
#ifndef TD_SERVER_HTTP_MODELS_H
#define TD_SERVER_HTTP_MODELS_H

#include "server/http/request.h"

extern const td_route td_models_route;
extern const td_route td_one_model_route;

#endif
