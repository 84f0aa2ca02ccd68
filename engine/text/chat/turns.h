// Finds the assistant's own tokens in a rendered conversation.
#ifndef TD_CHAT_TURNS_H
#define TD_CHAT_TURNS_H

#include "engine/text/chat/template.h"

// Sets a flag for each token of `encoding`, which has offsets: whether the assistant would have
// generated it. Those are what a template's `generation` blocks write. In a template that has none,
// a turn follows the generation prompt, and includes the token that ends it.
//
// It fails unless it finds as many turns as `messages` has.
td_status td_mark_assistant_tokens(bool *is_assistants, const td_encoding *encoding,
                                   const td_jinja_output *rendered, const json_t *messages,
                                   const td_chat_template *template, td_error *error);

#endif
