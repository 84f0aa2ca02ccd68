// What a reply must look like, as a tree of rules. The caller owns the tree, and need keep it only
// until it is compiled.
#ifndef TD_GRAMMAR_RULE_H
#define TD_GRAMMAR_RULE_H

#include "proto/core/base.h"

#define TD_UNBOUNDED UINT32_MAX

typedef enum {
    TD_RULE_LITERAL,  // `text`, in any ordinary tokens
    TD_RULE_MARKER,   // the special token that is spelled `text`; if there is none, a literal
    TD_RULE_FREE,     // any text and special tokens but the marker `text`, which may be empty
    TD_RULE_SPACE,    // nothing, a space, or one or two line breaks and an indent
    TD_RULE_SEQUENCE, // each of `parts` in turn
    TD_RULE_ANY_OF,   // one of `parts`
    TD_RULE_REPEAT,   // the sequence of `parts`, from `min` to `max` times
    TD_RULE_CHOICE,   // one of the literals in `texts`
    TD_RULE_REGEX,    // a text that the regular expression `text` matches whole
    TD_RULE_SCHEMA,   // JSON that is valid by the schema `text`, with no white space around it
} td_rule_kind;

typedef struct td_rule {
    td_rule_kind kind;
    const char *name; // if set, it leads the message of any error in this rule
    td_text text;
    const td_text *texts;
    const struct td_rule *parts;
    size_t count; // of `texts` or `parts`
    uint32_t min;
    uint32_t max;
} td_rule;

#endif
