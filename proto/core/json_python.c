// Rewrites what Python's json module may write, and Jansson refuses, before it is parsed.
#include <ctype.h>

#include "proto/core/buffer.h"
#include "proto/core/json.h"

static bool is_in_word(char byte)
{
    return isalnum((unsigned char)byte) || byte == '-' || byte == '+' || byte == '.';
}

// A string, a number or a name, or else one byte.
static td_text token_at(td_text text, size_t start)
{
    size_t end = start + 1;

    if (text.data[start] == '"') {
        while (end < text.size && text.data[end] != '"') {
            end += text.data[end] == '\\' ? 2 : 1;
        }
        end = TD_MIN(end + 1, text.size);
    } else if (is_in_word(text.data[start])) {
        while (end < text.size && is_in_word(text.data[end])) {
            end++;
        }
    }
    return (td_text){text.data + start, end - start};
}

static bool is_not_finite(td_text token)
{
    return (token.size == 3 && memcmp(token.data, "NaN", 3) == 0) ||
           (token.size == 8 && memcmp(token.data, "Infinity", 8) == 0) ||
           (token.size == 9 && memcmp(token.data, "-Infinity", 9) == 0);
}

static bool is_huge_integer(td_text token)
{
    const size_t sign = token.data[0] == '-';
    const char *largest = sign ? "9223372036854775808" : "9223372036854775807";
    const size_t digits = token.size - sign;

    if (digits < strlen(largest)) {
        return false;
    }
    for (size_t i = sign; i < token.size; i++) {
        if (!isdigit((unsigned char)token.data[i])) {
            return false;
        }
    }
    return digits > strlen(largest) || memcmp(token.data + sign, largest, digits) > 0;
}

td_status td_json_parse_python(json_t **value, td_text text, size_t flags, json_error_t *cause)
{
    td_buffer strict = {0};
    size_t copied = 0;

    for (size_t at = 0; at < text.size;) {
        const td_text token = token_at(text, at);
        const bool is_quoted = is_not_finite(token);

        if (is_quoted || is_huge_integer(token)) {
            td_buffer_append(&strict, text.data + copied, at - copied);
            td_write(&strict, is_quoted ? "\"" : "");
            td_buffer_append(&strict, token.data, token.size);
            td_write(&strict, is_quoted ? "\"" : ".0");
            copied = at + token.size;
        }
        at += token.size;
    }
    if (copied == 0) {
        return td_json_parse(value, text, flags, cause);
    }
    td_buffer_append(&strict, text.data + copied, text.size - copied);
    *value = NULL;

    const td_status status =
        strict.failed ? TD_OUT_OF_MEMORY
                      : td_json_parse(value, (td_text){strict.data, strict.size}, flags, cause);
    td_buffer_free(&strict);
    return status;
}
