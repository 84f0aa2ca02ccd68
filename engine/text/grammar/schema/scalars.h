// The values of a schema that have no schemas inside them.
#ifndef TD_GRAMMAR_SCALARS_H
#define TD_GRAMMAR_SCALARS_H

#include "engine/text/grammar/schema/conjunction.h"

td_expr td_compile_string(const td_json_syntax *json, const td_schema_document *document,
                          const td_conjunction *all);

// `types` says whether fractions are allowed.
td_expr td_compile_number(const td_schema_document *document, const td_conjunction *all,
                          unsigned types);

// The values of a `const` or an `enum` that are of these types, and satisfy the other keywords.
td_expr td_compile_listed(const td_json_syntax *json, const td_schema_document *document,
                          const td_conjunction *all, unsigned types);

#endif
