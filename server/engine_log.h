// What the log says about devices and models.
#ifndef TD_SERVER_ENGINE_LOG_H
#define TD_SERVER_ENGINE_LOG_H

#include "engine/engine.h"

// A line for each device and model.
void td_log_engine(td_engine *engine);

void td_log_model_news(const td_model_news *news);

#endif
