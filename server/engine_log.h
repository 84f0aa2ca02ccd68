// What the log says about devices and models.
#ifndef TD_SERVER_ENGINE_LOG_H
#define TD_SERVER_ENGINE_LOG_H

#include "engine/engine.h"

// A line for each device and model.
void td_log_engine(td_engine *engine);

// A line for a job that has just succeeded, if it was a load or an unload.
void td_log_job(td_engine *engine, const td_job *job);

#endif
