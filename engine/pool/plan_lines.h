// A model's plan on a device, as lines for people to read.
#ifndef TD_POOL_PLAN_LINES_H
#define TD_POOL_PLAN_LINES_H

#include "engine/pool/worker.h"

// As td_engine_plan.
bool td_next_plan_line(td_plan_line *line, const td_instance *instance, const td_backend *backend);

#endif
