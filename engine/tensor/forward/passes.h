// Runs the parts of a model for a session's forward jobs: for one, or for several in a joint run.
#ifndef TD_TENSOR_FORWARD_PASSES_H
#define TD_TENSOR_FORWARD_PASSES_H

#include "engine/tensor/session.h"

// An estimate for all of a model's parts.
double td_prompt_seconds(const td_session *session, const td_model_view *model,
                         const td_prompt_rows *prompts);

// A pass has read a row before it writes it, so x and y may be the same. `seconds` is the estimate
// for its rows in all parts.
td_status td_run_forward_pass(td_session *session, const td_pass *pass, double seconds,
                              td_error *error);

// Once the session's work has its prompts: keeps the joint run if they are in it, or else begins
// one if later jobs in the queue can join them.
void td_join_forward_jobs(td_session *session, const td_model *model);

// Runs the joint run's next part. If that fails, the run is dropped.
void td_advance_joint_run(td_session *session);

// The rows of its next members, once it has made its state.
td_tensor td_joint_rows(const td_joint_run *joint, int rows);

#endif
