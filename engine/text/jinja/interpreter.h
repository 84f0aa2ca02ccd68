// Runs a parsed template.
#ifndef TD_JINJA_INTERPRETER_H
#define TD_JINJA_INTERPRETER_H

#include "engine/text/jinja/syntax.h"

// Writes to the run's output. `globals` has a value for each variable, and is changed.
void jinja_interpret(jinja_run *run, const jinja_node *first, jinja_value *globals);

#endif
