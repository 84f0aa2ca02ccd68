// A pass on a GPU. It only queues work on the call's lane.
#ifndef TD_CUDA_STEP_PASS_H
#define TD_CUDA_STEP_PASS_H

#include "kernels/ops/op.h"
#include "kernels/step/pass.h"

#ifdef __cplusplus
extern "C" {
#endif

// The most rows of one of its steps. The model's view has a plan for that many.
#define TD_CUDA_PASS_ROWS 8192

td_status td_cuda_run_pass(td_op_call *call, const td_pass *pass, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
