// Regular expressions, in the syntax that Python and JavaScript share. Where the two differ on what
// a class holds, it holds what both allow.
#ifndef TD_GRAMMAR_REGEX_H
#define TD_GRAMMAR_REGEX_H

#include "engine/text/grammar/expression.h"

#define TD_MAX_REGEX_BYTES (64 << 10)
#define TD_MAX_REGEX_DEPTH 64

// The texts that the expression matches whole.
td_expr td_compile_regex(td_expr_builder *builder, td_text regex);

// The insides of the JSON strings in which it finds a match, as a schema's `pattern` has it.
td_expr td_compile_pattern(td_expr_builder *builder, td_text regex);

#endif
