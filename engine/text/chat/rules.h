// The grammar of a whole reply: any reasoning, and then tool calls or an answer.
#ifndef TD_CHAT_RULES_H
#define TD_CHAT_RULES_H

#include "engine/text/chat/reply.h"
#include "engine/text/chat/request.h"
#include "engine/text/grammar/rule.h"

// It starts zeroed.
typedef struct {
    td_rule rule;

    // What the rule points into.
    void **blocks;
    size_t block_count;
    size_t block_capacity;
    bool lacks_memory;
} td_reply_rules;

// Whether its calls must follow their tools' schemas: if it has to make one, or a tool is strict.
bool td_binds_calls(const td_chat_request *request);

// `answer` is NULL if that is free. Free the rules even if this fails.
td_status td_reply_rules_build(td_reply_rules *rules, const td_chat_request *request,
                               const td_reply_form *form, const td_rule *answer, td_error *error);
void td_reply_rules_free(td_reply_rules *rules);

#endif
