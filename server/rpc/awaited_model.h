// The model of a folder that a tensor call needs loaded before it can take its turn.
#ifndef TD_SERVER_AWAITED_MODEL_H
#define TD_SERVER_AWAITED_MODEL_H

#include "engine/engine.h"

// The first such model that a job of td_runs_in_order names. With no data if there is none.
td_text td_awaited_model(td_engine *engine, const td_job *job);

#endif
