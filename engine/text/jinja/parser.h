// Parses a template.
#ifndef TD_JINJA_PARSER_H
#define TD_JINJA_PARSER_H

#include <jansson.h>

#include "engine/text/jinja/syntax.h"

// Returns the first statement, or NULL. It adds each new variable's name and number to `variables`.
const jinja_node *jinja_parse(jinja_run *run, td_text source, json_t *variables);

#endif
