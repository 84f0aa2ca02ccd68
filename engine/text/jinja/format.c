// Of the conversions, only those that prompts have a use for: %s, %r, %d, %5d, %05d, %.2f, {}, {0}
// and {name}.
#include "engine/text/jinja/format.h"

#include <ctype.h>
#include <math.h>

#include "engine/text/jinja/write.h"

// Reads up to two digits.
static int read_number(td_text text, size_t *at)
{
    int number = 0;

    for (int i = 0; i < 2 && *at < text.size && isdigit((uint8_t)text.data[*at]); i++) {
        number = 10 * number + text.data[(*at)++] - '0';
    }
    return number;
}

static bool read_byte(td_text text, size_t *at, char byte)
{
    const bool is_there = *at < text.size && text.data[*at] == byte;

    *at += is_there;
    return is_there;
}

// `text` starts after the percent sign. Returns the size of the conversion.
static size_t convert(jinja_run *run, td_text text, jinja_value value)
{
    size_t at = 0;

    if (read_byte(text, &at, 's') || read_byte(text, &at, 'r')) {
        (text.data[0] == 's' ? jinja_print : jinja_print_repr)(run, value);
        return at;
    }
    const bool has_zeros = read_byte(text, &at, '0');
    const int width = read_number(text, &at);
    const bool has_places = read_byte(text, &at, '.');
    const int places = has_places ? read_number(text, &at) : 6;
    const bool is_whole = !has_places && read_byte(text, &at, 'd');

    if (!is_whole && !read_byte(text, &at, 'f')) {
        jinja_refuse(run, "the conversion '%%%.*s'", (int)TD_MIN(at + 1, text.size), text.data);
    }
    if (!jinja_is_number(value)) {
        jinja_wrong_kind(run, value, "a number");
    }
    long double number = value.kind == JINJA_FLOAT ? value.real : (long double)value.integer;
    number = is_whole ? truncl(number) + 0 : number;
    jinja_write_format(run, JINJA_FROM_TEMPLATE, has_zeros ? "%0*.*Lf" : "%*.*Lf", width,
                       is_whole ? 0 : places, number);
    return at;
}

jinja_value jinja_format_percent(jinja_run *run, jinja_value pattern, jinja_value values)
{
    const bool is_tuple = values.kind == JINJA_TUPLE;
    const size_t count = is_tuple ? values.count : 1;
    const size_t start = run->size;
    size_t used = 0;
    const char *sign;

    while ((sign = memchr(pattern.bytes, '%', pattern.count))) {
        const size_t at = (size_t)(sign - pattern.bytes);
        const td_text rest = {sign + 1, pattern.count - at - 1};
        const bool is_doubled = rest.size > 0 && rest.data[0] == '%';
        size_t size = 1;

        jinja_write(run, jinja_substring(pattern, 0, at + is_doubled));
        if (!is_doubled && used == count) {
            jinja_fail(run, "the pattern has more conversions than there are values");
        }
        if (!is_doubled) {
            size = convert(run, rest, is_tuple ? values.items[used] : values);
            used++;
        }
        pattern = jinja_substring(pattern, at + 1 + size, pattern.count);
    }
    if (used < count && (is_tuple || values.kind == JINJA_STRING || jinja_is_number(values))) {
        jinja_fail(run, "the pattern has fewer conversions than there are values");
    }
    jinja_write(run, pattern);
    return jinja_capture(run, start);
}

static jinja_value field_value(jinja_run *run, td_text field, jinja_value values, jinja_value named,
                               size_t *next)
{
    size_t digits = 0;
    const size_t number = field.size == 0 ? (*next)++ : (size_t)read_number(field, &digits);

    for (size_t i = 0; i < field.size; i++) {
        if (strchr(":!.[{", field.data[i])) {
            jinja_refuse(run, "the field '{%.*s}'", JINJA_SHOWN(field));
        }
    }
    const jinja_value *value = digits < field.size     ? jinja_find(run, named, jinja_string(field))
                               : number < values.count ? &values.items[number]
                                                       : NULL;
    if (!value) {
        jinja_fail(run, "the field '{%.*s}' has no value", JINJA_SHOWN(field));
    }
    return *value;
}

jinja_value jinja_format_braces(jinja_run *run, jinja_value pattern, jinja_value values,
                                jinja_value named)
{
    const size_t start = run->size;
    size_t written = 0;
    size_t next = 0;

    jinja_spend(run, pattern.count / 4);
    for (size_t at = 0; at < pattern.count; at++) {
        const char brace = pattern.bytes[at];
        if (brace != '{' && brace != '}') {
            continue;
        }
        const char *inside = pattern.bytes + at + 1;
        const bool is_doubled = at + 1 < pattern.count && *inside == brace;
        const char *end = is_doubled ? inside : memchr(inside, '}', pattern.count - at - 1);

        if (!is_doubled && (brace == '}' || !end)) {
            jinja_fail(run, "the pattern has a single '%c'", brace);
        }
        jinja_write(run, jinja_substring(pattern, written, at + is_doubled));
        if (!is_doubled) {
            const td_text field = {inside, (size_t)(end - inside)};
            jinja_print(run, field_value(run, field, values, named, &next));
        }
        at = (size_t)(end - pattern.bytes);
        written = at + 1;
    }
    jinja_write(run, jinja_substring(pattern, written, pattern.count));
    return jinja_capture(run, start);
}
