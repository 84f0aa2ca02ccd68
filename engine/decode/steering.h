// A vector that a call adds to the residual stream of each of its positions, before one layer.
#ifndef TD_DECODE_STEERING_H
#define TD_DECODE_STEERING_H

#include "engine/decode/task.h"

// Checks a vector that was given, and gives its layer as counted from the front.
td_status td_check_steering(int *layer, const td_steering *steering, const td_model *model,
                            td_error *error);

// Makes the job's vector, if it has one, a part of its sequence's scope. That keeps its cached
// pages apart, and tells the scheduler which steps to steer.
td_status td_steer_task(td_task *task, td_error *error);

// Follows the kind's `fill_slot`, which leaves the slot with no steering.
void td_steer_slot(td_slot slot, const td_task *task);

#endif
