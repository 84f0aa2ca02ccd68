// A `oneOf` is an `anyOf` if no value could satisfy two of its branches. Any other is refused.
#ifndef TD_GRAMMAR_ONE_OF_H
#define TD_GRAMMAR_ONE_OF_H

#include "engine/text/grammar/schema/conjunction.h"

// For the `oneOf` of one of the parts. Returns the property that tells the branches apart, or NULL
// if none is needed.
const char *td_check_one_of(const td_schema_document *document, const td_conjunction *all,
                            const json_t *schema);

#endif
