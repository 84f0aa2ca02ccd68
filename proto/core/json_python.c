// Rewrites what Python's json module may write, and Jansson refuses, before it is parsed.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "proto/core/buffer.h"
#include "proto/core/json.h"

#define ESCAPE_SIZE 6 // of \uD83D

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

// `token` is followed by a NUL, at the latest where its text ends.
static bool is_past_a_double(td_text token)
{
    char *end;

    return isdigit((unsigned char)token.data[token.data[0] == '-']) &&
           isinf(strtod(token.data, &end)) && end == token.data + token.size;
}

// `digits` are those that may follow \uD in this half of a pair.
static bool is_surrogate(const char *at, const char *digits)
{
    return at[0] == '\\' && at[1] == 'u' && tolower((unsigned char)at[2]) == 'd' && at[3] &&
           strchr(digits, tolower((unsigned char)at[3])) && isxdigit((unsigned char)at[4]) &&
           isxdigit((unsigned char)at[5]);
}

static void mask_surrogates(char *at, const char *end, const char *stand_in)
{
    while (at < end) {
        if (is_surrogate(at, "89ab") && is_surrogate(at + ESCAPE_SIZE, "cdef")) {
            at += 2 * ESCAPE_SIZE;
        } else if (is_surrogate(at, "89abcdef")) {
            memcpy(at + 2, stand_in, ESCAPE_SIZE - 2);
            at += ESCAPE_SIZE;
        } else {
            at += at[0] == '\\' && at + 1 < end ? 2 : 1;
        }
    }
}

// Parses the first `size` bytes, and frees the buffer.
static td_status parse_copy(json_t **value, td_buffer *copy, size_t size, size_t flags,
                            json_error_t *cause)
{
    *value = NULL;

    const td_status status = copy->failed
                                 ? TD_OUT_OF_MEMORY
                                 : td_json_parse(value, (td_text){copy->data, size}, flags, cause);
    td_buffer_free(copy);
    return status;
}

td_status td_json_parse_masked(json_t **value, td_text text, size_t flags, const char *stand_in,
                               json_error_t *cause)
{
    td_buffer copy = {0};

    td_buffer_append(&copy, text.data, text.size);
    td_buffer_append(&copy, "", 1);
    for (size_t at = 0; !copy.failed && at < text.size;) {
        char *start = copy.data + at;
        const td_text token = token_at((td_text){copy.data, text.size}, at);

        if (*start == '"') {
            mask_surrogates(start, start + token.size, stand_in);
        } else if (is_not_finite(token) || is_past_a_double(token)) {
            memset(start, ' ', token.size);
            *start = '0';
        }
        at += token.size;
    }
    return parse_copy(value, &copy, text.size, flags, cause);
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
    return parse_copy(value, &strict, strict.size, flags, cause);
}
