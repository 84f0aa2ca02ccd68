// Compiles a tree of rules.
#ifndef TD_GRAMMAR_COMPILE_H
#define TD_GRAMMAR_COMPILE_H

#include "engine/text/grammar/expression.h"
#include "engine/text/grammar/token_table.h"

// `all` is zeroed. Free it even after a failure. A rule that no text satisfies is refused.
td_status td_compile_rule(td_expressions *all, const td_rule *rule, const td_token_table *tokens,
                          td_error *error);

#endif
