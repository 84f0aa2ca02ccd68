// A chat template, and what rendering a few short conversations has shown about it.
#ifndef TD_CHAT_TEMPLATE_H
#define TD_CHAT_TEMPLATE_H

#include "engine/text/chat/formats.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/tokenizer.h"

// It never changes once it is open, so any thread may use it.
typedef struct {
    char *source;
    td_jinja *compiled;
    const json_t *named_tokens; // the tokenizer's: bos_token and the like

    bool has_system_role;
    bool has_developer_role;
    bool describes_tools;
    bool writes_calls;                    // those of earlier turns
    const td_tool_format *tool_format;    // NULL if its own is none that we know
    const td_reasoning_format *reasoning; // or NULL
    int32_t turn_end;                     // the special token after an assistant's turn, or -1

    // What comes right before the assistant's words, after a user's turn and after a tool's result.
    // The second may be NULL, and so may both.
    char *assistant_headers[2];
} td_chat_template;

// Fills a zeroed template. Close it even if this fails.
td_status td_chat_template_open(td_chat_template *template, td_text source,
                                const td_tokenizer *tokenizer, td_error *error);
void td_chat_template_close(td_chat_template *template);

// Adds the conversation to `variables`, and renders those. `tools` may be NULL.
td_status td_chat_template_render(td_jinja_output *output, const td_chat_template *template,
                                  json_t *variables, json_t *messages, json_t *tools,
                                  bool adds_generation_prompt, td_error *error);

#endif
