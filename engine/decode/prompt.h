// Turns what a call gives, text or ids, into ids that its model can take.
#ifndef TD_DECODE_PROMPT_H
#define TD_DECODE_PROMPT_H

#include "engine/decode/task.h"

size_t td_prompt_size(const td_prompt *prompt);

// `name` is the argument's, for messages. The encoding is charged to the task. The caller frees it,
// or makes its arrays the task's.
td_status td_prompt_encode(td_encoding *encoding, td_task *task, const td_prompt *prompt,
                           const char *name, td_encode_options options, td_error *error);
void td_prompt_free(td_encoding *encoding, td_task *task);

// The same for a text, but with no check that the model has its ids.
td_status td_prompt_encode_text(td_encoding *encoding, td_task *task, td_text text,
                                const char *name, td_encode_options options, td_error *error);

td_status td_check_ids(td_tokens tokens, const char *name, int limit, const td_model *model,
                       td_error *error);
td_status td_require_text(const td_model *model, td_error *error);

#endif
