// Appends JSON values to a buffer. Building a jansson tree costs more for a token than a GPU does.
#ifndef TD_CLI_JSON_TEXT_H
#define TD_CLI_JSON_TEXT_H

#include "proto/core/json_string.h"

#define TD_DIGEST_DIGITS 64
#define TD_JSON_NUMBER_SIZE 32

void td_json_count(td_buffer *out, uint64_t count);

// Nine significant digits, which an f32 survives. NaN and the infinities are null.
void td_json_real(td_buffer *out, double value);

// The same for long lists. They need TD_JSON_NUMBER_SIZE bytes at `at`, and return the new end.
char *td_json_put_count(char *at, uint64_t count);
char *td_json_put_real(char *at, double value);

// A string with the first hexadecimal digits of the SHA-256 of `bytes`.
void td_json_digest(td_buffer *out, td_text bytes, size_t digits);

#endif
