// Parses JSON with Jansson, safely when memory is short. Link with Jansson.
#ifndef TD_CORE_JSON_H
#define TD_CORE_JSON_H

#include <jansson.h>

#include "proto/core/buffer.h"
#include "proto/core/status.h"

// As json_loadb, on any thread. It fails with TD_OUT_OF_MEMORY, or with TD_INVALID_ARGUMENT and the
// reason in `cause`.
td_status td_json_parse(json_t **value, td_text text, size_t flags, json_error_t *cause);

// The same for what Python's json module writes, which has numbers that Jansson refuses. NaN,
// Infinity and -Infinity become strings, so that no check takes one for a number or for null. An
// integer beyond 64 bits becomes a real.
td_status td_json_parse_python(json_t **value, td_text text, size_t flags, json_error_t *cause);

// As json_dumps, which leaves out a part of a key if memory runs out there.
void td_json_write(td_buffer *out, const json_t *value, size_t flags);

#endif
