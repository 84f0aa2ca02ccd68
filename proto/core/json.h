// Parses JSON with Jansson, safely when memory is short. Link with Jansson.
#ifndef TD_CORE_JSON_H
#define TD_CORE_JSON_H

#include <jansson.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// As json_loadb, on any thread. It fails with TD_OUT_OF_MEMORY, or with TD_INVALID_ARGUMENT and the
// reason in `cause`.
td_status td_json_parse(json_t **value, td_text text, size_t flags, json_error_t *cause);

// The same for what Python's json module writes, which has numbers that Jansson refuses. NaN,
// Infinity and -Infinity become strings, so that no check takes one for a number or for null. An
// integer beyond 64 bits becomes a real.
td_status td_json_parse_python(json_t **value, td_text text, size_t flags, json_error_t *cause);

// For a reader that passes the text on, and looks at only a part of it. NaN, the infinities and
// numbers past a double become 0. Half of a surrogate pair becomes the character with the four
// hexadecimal digits `stand_in`. The columns in `cause` are those of `text`.
td_status td_json_parse_masked(json_t **value, td_text text, size_t flags, const char *stand_in,
                               json_error_t *cause);

#endif
