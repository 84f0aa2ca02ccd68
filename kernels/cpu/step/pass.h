// A pass on the CPU.
#ifndef TD_CPU_STEP_PASS_H
#define TD_CPU_STEP_PASS_H

#include "kernels/ops/op.h"
#include "kernels/step/pass.h"

td_status td_cpu_run_pass(td_op_call *call, const td_pass *pass, td_error *error);

#endif
