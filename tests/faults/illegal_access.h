// Each queues a kernel that writes to no valid address, on the stream of the work that it names.
// The daemon learns of it as it would of a bug of its own: from some later call of the runtime.
#ifndef TD_FAULTS_ILLEGAL_ACCESS_H
#define TD_FAULTS_ILLEGAL_ACCESS_H

#include "engine/backend/lane.h"

// For a call that a GPU's lane has just run.
void td_fault_in_op(const td_op_call *call);
void td_fault_in_step(const td_runner *runner);
void td_fault_in_load(const td_device *device);

#endif
