// Appends JSON values to a buffer. Building a jansson tree costs more for a token than a GPU does.
#ifndef TD_CLI_JSON_TEXT_H
#define TD_CLI_JSON_TEXT_H

#include "proto/core/json_number.h"
#include "proto/core/json_string.h"

#define TD_DIGEST_DIGITS 64

// A string with the first hexadecimal digits of the SHA-256 of `bytes`.
void td_json_digest(td_buffer *out, td_text bytes, size_t digits);

#endif
