// The ops that end a model which pools. Each leaves its vectors in the state's results too.
#ifndef TD_CPU_STEP_POOL_H
#define TD_CPU_STEP_POOL_H

#include "kernels/cpu/step/state.h"

void td_cpu_pool_texts(const td_cpu_call *call);
void td_cpu_dense(const td_cpu_call *call);

#endif
