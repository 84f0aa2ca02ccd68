// The models' plans as tables: the kernel that runs each op, by the rows of a step.
#ifndef TD_CLI_INFO_PLAN_TABLE_H
#define TD_CLI_INFO_PLAN_TABLE_H

#include "clients/c/tensord.h"

// `models` is that of an `info` with `plan`.
void td_print_plans(const tensord_value *models);

#endif
