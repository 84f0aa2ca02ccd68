// The parts of the generate job that a chat, which makes its own prompt, shares.
#ifndef TD_DECODE_GENERATE_H
#define TD_DECODE_GENERATE_H

#include "engine/decode/task.h"

// The input is the last `kept` ids of the prompt, or else the start token. The reply follows it.
td_status td_generate_keep_input(td_task *task, const td_encoding *prompt, size_t kept,
                                 td_error *error);

// Prepares the reply to the task's input.
td_status td_generate_start(td_task *task, td_error *error);

#endif
