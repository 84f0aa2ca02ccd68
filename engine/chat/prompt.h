// Turns a job's conversation into the ids that its model sees.
#ifndef TD_CHAT_PROMPT_H
#define TD_CHAT_PROMPT_H

#include "engine/decode/task.h"
#include "engine/model/chat.h"
#include "engine/text/chat/request.h"

// It starts zeroed, and its memory is charged to the task.
typedef struct {
    td_chat_request request;
    const td_chat_template *template;
    td_jinja_output rendered;
    td_encoding encoding; // with offsets into the rendered text
    uint64_t charged;     // for the first two
} td_chat_prompt;

// On a text thread only, since a template may take long over any input. Free the prompt even if
// this fails.
td_status td_chat_prompt_make(td_chat_prompt *prompt, td_task *task, td_error *error);
void td_chat_prompt_free(td_chat_prompt *prompt, td_task *task);

#endif
