// The GPU's interpreter of a model's ops. It only queues work on a stream, so it can be captured.
#ifndef TD_CUDA_STEP_STEP_H
#define TD_CUDA_STEP_STEP_H

#include "kernels/cuda/step/plan.h"

// Runs the state's ops, which are some or all of those that the plan was made for.
td_status td_cuda_run_step(const td_cuda_state *state, const td_cuda_plan *plan,
                           const td_cuda_step *step, td_error *error);

#endif
