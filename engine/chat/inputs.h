// A conversation as the input of the jobs that generate nothing.
#ifndef TD_CHAT_INPUTS_H
#define TD_CHAT_INPUTS_H

#include "engine/decode/task.h"

// Gives the task its result: the ids that a chat would run, and their text.
td_status td_tokenize_conversation(td_task *task, td_error *error);

// Gives a score task its input, which ends with the assistant's last token, the flags of the tokens
// to score, and those as the result's tokens. There is at least one.
td_status td_read_scored_conversation(td_task *task, td_error *error);

#endif
