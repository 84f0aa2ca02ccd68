// What concerns all that a session holds: its tensors, its graphs and their plans.
#ifndef TD_TENSOR_LIFECYCLE_H
#define TD_TENSOR_LIFECYCLE_H

#include "engine/tensor/session.h"

void td_session_open(td_session *session, td_tensor_device *device);
void td_session_close(td_session *session); // with no timeslice in flight

// Comes before any work on a job. What the session made of a model that has gone is dropped unread.
void td_session_take_snapshot(td_session *session, const td_model_snapshot *snapshot);

// Marks the tensors or the graph that the task would have written, with its error.
void td_session_mark_failed(td_session *session, const td_tensor_task *task);

// Drops what is cheap to make again, if it has not been used since the last time.
void td_session_tidy(td_session *session);

#endif
