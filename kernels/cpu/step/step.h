// The CPU's interpreter of a model's ops.
#ifndef TD_CPU_STEP_STEP_H
#define TD_CPU_STEP_STEP_H

#include "kernels/cpu/step/state.h"

// With `logits`, the head writes those of the step's outputs there, unpadded, and samples nothing.
void td_cpu_run_step_op(const td_cpu_call *call, float *logits);

td_kernel_choice td_cpu_choice(const td_cpu_state *state, const td_step_op *op, int rows);

#endif
