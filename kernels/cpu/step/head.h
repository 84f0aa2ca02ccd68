// A step's head on the CPU: from the residual to tokens and log-probabilities.
#ifndef TD_CPU_STEP_HEAD_H
#define TD_CPU_STEP_HEAD_H

#include "kernels/cpu/step/state.h"

// Settles each of the step's outputs. Given `logits`, [outputs, vocabulary], it only writes those.
void td_cpu_head(const td_cpu_call *call, float *logits);

#endif
