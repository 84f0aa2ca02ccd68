// What a generate job adds to its logits.
#ifndef TD_DECODE_BIASES_H
#define TD_DECODE_BIASES_H

#include "engine/decode/task.h"

// Settings are held within this, and its inverse, so that the arithmetic on them stays finite.
#define TD_HUGE_SETTING 1e18

// Sets the task's biases, and their counts in its sampling settings.
td_status td_read_biases(td_task *task, td_error *error);

#endif
