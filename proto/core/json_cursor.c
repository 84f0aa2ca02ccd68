// Reads JSON's strings, counts and brackets.
#include "proto/core/json_cursor.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <string.h>

#include "proto/core/json_string.h"
#include "proto/core/utf8.h"

#define MOST_DEPTH 2048 // as in Jansson

bool td_cursor_enter(td_json_cursor *cursor, char opening)
{
    cursor->has_failed |= !td_cursor_take(cursor, opening);
    return !cursor->has_failed && !td_cursor_take(cursor, opening == '{' ? '}' : ']');
}

bool td_cursor_next(td_json_cursor *cursor, char closing)
{
    if (td_cursor_take(cursor, ',')) {
        return true;
    }
    cursor->has_failed |= !td_cursor_take(cursor, closing);
    return false;
}

// Takes \uXXXX, or returns -1.
static int32_t take_code_unit(td_json_cursor *cursor)
{
    const char *at = cursor->at;
    int32_t unit = 0;

    if (cursor->end - at < 6 || at[0] != '\\' || at[1] != 'u') {
        return -1;
    }
    for (int i = 2; i < 6; i++) {
        const int digit = (uint8_t)at[i];

        if (!isxdigit(digit)) {
            return -1;
        }
        unit = unit << 4 | (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    cursor->at += 6;
    return unit;
}

// Takes the escape at the cursor and returns its character, or returns -1.
static int32_t take_escape(td_json_cursor *cursor)
{
    static const char letters[] = "\"\\/bfnrt";
    const char *letter =
        cursor->end - cursor->at < 2 ? NULL : memchr(letters, cursor->at[1], sizeof letters - 1);

    if (letter) {
        cursor->at += 2;
        return "\"\\/\b\f\n\r\t"[letter - letters];
    }
    const int32_t high = take_code_unit(cursor);
    if (high < 0xD800 || high > 0xDFFF) {
        return high;
    }
    const int32_t low = take_code_unit(cursor);
    return high < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF
               ? 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00)
               : -1;
}

bool td_cursor_string(char *out, size_t *size, td_json_cursor *cursor)
{
    const char *end = cursor->end;
    size_t length = 0;
    uint8_t seen = 0;

    if (!td_cursor_take(cursor, '"')) {
        return false;
    }
    for (const char *at = cursor->at; at < end && (uint8_t)*at >= ' ';) {
        if (*at == '"') {
            cursor->at = at + 1;
            *size = length;
            return seen < 0x80 || td_utf8_valid_prefix(out, length) == length;
        }
        if (*at != '\\') {
            seen |= (uint8_t)*at;
            out[length++] = *at++;
            continue;
        }
        cursor->at = at;
        const int32_t code = take_escape(cursor);
        if (code < 0) {
            return false;
        }
        length += td_utf8_encode(out + length, (uint32_t)code);
        at = cursor->at;
    }
    return false;
}

bool td_cursor_count(int32_t *count, td_json_cursor *cursor, int32_t most)
{
    td_cursor_peek(cursor);

    const char *at = cursor->at;
    int64_t value = 0;

    for (; at < cursor->end && *at >= '0' && *at <= '9' && value <= most; at++) {
        value = value * 10 + (*at - '0');
    }
    if (at == cursor->at || value > most ||
        (at < cursor->end && (*at == '.' || (*at | 0x20) == 'e'))) {
        return false;
    }
    *count = (int32_t)value;
    cursor->at = at;
    return true;
}

// Appends digits to `value` while it has room for them. Returns how many it took, and gives how
// many more there were.
static int64_t take_digits(uint64_t *value, int64_t *dropped, td_json_cursor *cursor)
{
    int64_t taken = 0;

    for (*dropped = 0; cursor->at < cursor->end && isdigit((uint8_t)*cursor->at); cursor->at++) {
        const uint64_t digit = (uint64_t)(*cursor->at - '0');

        if (*dropped == 0 && *value <= (UINT64_MAX - digit) / 10) {
            *value = *value * 10 + digit;
            taken++;
        } else {
            ++*dropped;
        }
    }
    return taken;
}

bool td_cursor_real(double *real, td_json_cursor *cursor)
{
    const bool is_negative = td_cursor_take(cursor, '-');
    uint64_t digits = 0;
    int64_t dropped;

    if (take_digits(&digits, &dropped, cursor) == 0) {
        return false;
    }
    double exponent = (double)dropped;
    if (td_cursor_take(cursor, '.')) {
        exponent -= (double)take_digits(&digits, &dropped, cursor);
    }
    if (td_cursor_take(cursor, 'e') || td_cursor_take(cursor, 'E')) {
        const bool is_small = !td_cursor_take(cursor, '+') && td_cursor_take(cursor, '-');
        uint64_t power = 0;

        if (take_digits(&power, &dropped, cursor) == 0) {
            return false;
        }
        exponent += is_small ? -(double)power : (double)power;
    }
    const double size =
        exponent < 0 ? (double)digits / pow(10, -exponent) : (double)digits * pow(10, exponent);
    *real = is_negative ? -size : size;
    return isfinite(size);
}

// ---- Checking a value ----

static bool check_string(td_json_cursor *cursor, bool *is_loose)
{
    if (!td_cursor_take(cursor, '"')) {
        return false;
    }
    for (;;) {
        cursor->at += td_json_plain_size((td_text){cursor->at, (size_t)(cursor->end - cursor->at)});

        const char *at = cursor->at;
        if (at == cursor->end || (uint8_t)*at < ' ') {
            return false;
        }
        if (*at != '\\') {
            cursor->at++;
            if (*at == '"') {
                return true;
            }
        } else if (take_escape(cursor) < 0) {
            cursor->at = at;
            if (take_code_unit(cursor) < 0) {
                return false;
            }
            *is_loose = true;
        }
    }
}

static bool take_word(td_json_cursor *cursor, const char *word)
{
    const size_t size = strlen(word);
    const bool is_next =
        (size_t)(cursor->end - cursor->at) >= size && memcmp(cursor->at, word, size) == 0;

    cursor->at += is_next ? size : 0;
    return is_next;
}

static bool skip_digits(td_json_cursor *cursor)
{
    const char *start = cursor->at;

    while (cursor->at < cursor->end && isdigit((uint8_t)*cursor->at)) {
        cursor->at++;
    }
    return cursor->at > start;
}

static bool check_number(td_json_cursor *cursor, bool *is_loose)
{
    const char *start = cursor->at;
    const bool is_negative = take_word(cursor, "-");

    if (take_word(cursor, "Infinity") || (!is_negative && take_word(cursor, "NaN"))) {
        *is_loose = true;
        return true;
    }
    if ((!take_word(cursor, "0") && !skip_digits(cursor)) ||
        (take_word(cursor, ".") && !skip_digits(cursor))) {
        return false;
    }
    const bool has_exponent = take_word(cursor, "e") || take_word(cursor, "E");
    if (has_exponent && !take_word(cursor, "+")) {
        take_word(cursor, "-");
    }
    if (has_exponent && !skip_digits(cursor)) {
        return false;
    }
    if (has_exponent || cursor->at - start > DBL_MAX_10_EXP) {
        *is_loose |= !td_cursor_real(&(double){0}, &(td_json_cursor){start, .end = cursor->at});
    }
    return true;
}

static bool check_value(td_json_cursor *cursor, bool *is_loose, int depth)
{
    const int first = td_cursor_peek(cursor);

    if (first == '"') {
        return check_string(cursor, is_loose);
    }
    if (first != '{' && first != '[') {
        return take_word(cursor, "null") || take_word(cursor, "true") ||
               take_word(cursor, "false") || check_number(cursor, is_loose);
    }
    for (bool has_item = td_cursor_enter(cursor, (char)first); has_item;
         has_item = td_cursor_next(cursor, first == '{' ? '}' : ']')) {
        if (depth == MOST_DEPTH ||
            (first == '{' && !(check_string(cursor, is_loose) && td_cursor_take(cursor, ':'))) ||
            !check_value(cursor, is_loose, depth + 1)) {
            return false;
        }
    }
    return !cursor->has_failed;
}

bool td_cursor_value(td_text *value, bool *is_loose, td_json_cursor *cursor)
{
    td_cursor_peek(cursor);

    const char *start = cursor->at;
    const bool is_valid = check_value(cursor, is_loose, 0);

    *value = (td_text){start, (size_t)(cursor->at - start)};
    return is_valid;
}

void td_cursor_skip(td_json_cursor *cursor)
{
    const char *at = cursor->at;
    bool is_in_string = false;
    size_t depth = 0;

    for (; at < cursor->end; at++) {
        if (is_in_string) {
            is_in_string = *at != '"';
            at += *at == '\\' && at + 1 < cursor->end;
        } else if (depth == 0 && (*at == ',' || *at == '}' || *at == ']')) {
            break;
        } else {
            is_in_string = *at == '"';
            depth += *at == '{' || *at == '[';
            depth -= *at == '}' || *at == ']';
        }
    }
    cursor->at = at;
}
