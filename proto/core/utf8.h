// UTF-8 validation.
#ifndef TD_CORE_UTF8_H
#define TD_CORE_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TD_UTF8_VALID,
    TD_UTF8_INVALID,
    TD_UTF8_INCOMPLETE, // valid so far, but the bytes end inside the character
} td_utf8_kind;

// Classifies the character at the start of `size` > 0 bytes, and gives its length. The length of
// an invalid one is Unicode's "maximal subpart": the bytes that one U+FFFD replaces.
td_utf8_kind td_utf8_next(const char *text, size_t size, size_t *length);

// The number of leading bytes that are whole, valid characters.
size_t td_utf8_valid_prefix(const char *text, size_t size);

uint32_t td_utf8_code_point(const char *text, size_t length); // of a valid character

// Writes a code point, in up to four bytes, and returns their number.
size_t td_utf8_encode(char *out, uint32_t code);

// Whether a valid character could break a line, drive a terminal or turn the text's direction.
bool td_utf8_is_control(const char *text, size_t length);

#endif
