// UTF-8 validation, by the Unicode standard's table of well-formed byte sequences.
#include "proto/core/utf8.h"

#include <string.h>

td_utf8_kind td_utf8_next(const char *text, size_t size, size_t *length)
{
    const uint8_t lead = (uint8_t)text[0];

    *length = 1;
    if (lead < 0x80) {
        return TD_UTF8_VALID;
    }
    if (lead < 0xC2 || lead > 0xF4) {
        return TD_UTF8_INVALID;
    }

    // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
    const size_t needed = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;

    for (; *length < needed; ++*length) {
        if (*length == size) {
            return TD_UTF8_INCOMPLETE;
        }
        const uint8_t byte = (uint8_t)text[*length];
        if (byte < low || byte > high) {
            return TD_UTF8_INVALID;
        }
        low = 0x80;
        high = 0xBF;
    }
    return TD_UTF8_VALID;
}

static bool is_ascii_word(const char *text)
{
    uint64_t word;

    memcpy(&word, text, sizeof word);
    return (word & 0x8080808080808080) == 0;
}

size_t td_utf8_valid_prefix(const char *text, size_t size)
{
    size_t at = 0;
    size_t length;

    while (at < size) {
        if (size - at >= sizeof(uint64_t) && is_ascii_word(text + at)) {
            length = sizeof(uint64_t);
        } else if (td_utf8_next(text + at, size - at, &length) != TD_UTF8_VALID) {
            break;
        }
        at += length;
    }
    return at;
}

uint32_t td_utf8_code_point(const char *text, size_t length)
{
    uint32_t code = (uint8_t)text[0] & (length == 1 ? 0x7F : 0x7F >> length);

    for (size_t i = 1; i < length; i++) {
        code = code << 6 | ((uint8_t)text[i] & 0x3F);
    }
    return code;
}

size_t td_utf8_encode(char *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    const size_t last = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    for (size_t i = last; i > 0; i--, code >>= 6) {
        out[i] = (char)(0x80 | (code & 0x3F));
    }
    out[0] = (char)(leads[last] | code);
    return last + 1;
}

bool td_utf8_is_control(const char *text, size_t length)
{
    const uint32_t code = td_utf8_code_point(text, length);

    return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x061C || code == 0x200E ||
           code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}
