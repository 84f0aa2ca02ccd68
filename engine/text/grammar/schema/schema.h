// JSON Schema. docs/structured-output.md says which keywords hold, and how replies are written.
#ifndef TD_GRAMMAR_SCHEMA_H
#define TD_GRAMMAR_SCHEMA_H

#include "engine/text/grammar/expression.h"

// Of values and alternatives within each other, through references too. Recursion counts once.
#define TD_MAX_SCHEMA_DEPTH 128

#define TD_MAX_PROPERTY_BYTES 1024

td_expr td_compile_schema(td_expr_builder *builder, td_text text);

#endif
