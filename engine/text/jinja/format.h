// Python's two ways to fill in a pattern.
#ifndef TD_JINJA_FORMAT_H
#define TD_JINJA_FORMAT_H

#include "engine/text/jinja/value.h"

// pattern % values
jinja_value jinja_format_percent(jinja_run *run, jinja_value pattern, jinja_value values);

// pattern.format(*values, **named), with a list and a dict
jinja_value jinja_format_braces(jinja_run *run, jinja_value pattern, jinja_value values,
                                jinja_value named);

#endif
