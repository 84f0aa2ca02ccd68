// The way of one job through a lane. Every kind of job goes through the same stages, and may stop
// between or within them when its timeslice is over:
//
//   prepare   checks it, and lists its operands
//   place     finds memory for them, and for the reply
//   upload, run, download
//   verify    looks for a late error, if the client is about to see a result
//   commit    binds the names
//
// On the host, a long `run` is a coroutine, which may also stop inside a kernel.
//
// So a job that fails has changed nothing, and inputs are read before names bind.
#ifndef TD_TENSOR_STAGES_H
#define TD_TENSOR_STAGES_H

#include "engine/tensor/session.h"

// Works on the task until the timeslice is over. Returns true when the task has ended, well or
// badly. `waits` then says whether it must wait for the timeslice to complete.
bool td_work_advance(td_session *session, td_tensor_task *task, td_timeslice *timeslice,
                     bool *waits);

// Whether the job is about to start long work. That waits for its client's earlier timeslices to
// complete, so that what they hold does not wait for it.
bool td_work_starts_long_run(const td_session *session);

// Ends a task that will not run any further, whose error is set.
void td_work_abandon(td_session *session, td_tensor_task *task);

#endif
