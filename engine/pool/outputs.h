// Hands the outputs of a step to their tasks.
#ifndef TD_POOL_OUTPUTS_H
#define TD_POOL_OUTPUTS_H

#include "engine/decode/task.h"

// For a run that was committed, whose outputs begin at `first`.
//
// It takes none that lacked a mask or that follows a wrong draft, and plans those positions again.
// It stops the sequence if the task wants no more.
void td_take_outputs(const td_run *run, const td_step_results *results, size_t first);

#endif
