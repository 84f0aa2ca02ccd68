// The operators between two values.
#ifndef TD_JINJA_OPERATORS_H
#define TD_JINJA_OPERATORS_H

#include "engine/text/jinja/value.h"

typedef enum {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_JOIN,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_REMAINDER,
    JINJA_POWER,
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_OR_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_OR_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

extern const char *const jinja_operator_symbols[];

jinja_value jinja_operate(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b);
jinja_value jinja_negate(jinja_run *run, jinja_value number);

#endif
