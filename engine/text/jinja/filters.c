// The filters that work on one string, number or value.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/format.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"

static jinja_value or_default(jinja_run *run, const jinja_call *call)
{
    const bool is_missing = call->self.kind == JINJA_UNDEFINED ||
                            (jinja_is_true(call->given[1]) && !jinja_is_true(call->self));

    (void)run;
    return is_missing ? jinja_or(call->given[0], jinja_word("")) : call->self;
}

static jinja_value to_string(jinja_run *run, const jinja_call *call)
{
    return jinja_printed(run, call->self);
}

static jinja_value safe(jinja_run *run, const jinja_call *call)
{
    jinja_value string = to_string(run, call);

    string.is_markup = true;
    return string;
}

static jinja_value escape(jinja_run *run, const jinja_call *call)
{
    return jinja_escape(run, to_string(run, call));
}

static jinja_value trim(jinja_run *run, const jinja_call *call)
{
    return jinja_strip(run, to_string(run, call), call->given[0], JINJA_BOTH_ENDS);
}

static jinja_value change_case(jinja_run *run, const jinja_call *call)
{
    return jinja_change_case(run, to_string(run, call), call->variant);
}

static jinja_value replace(jinja_run *run, const jinja_call *call)
{
    return jinja_replace(run, to_string(run, call), jinja_printed(run, call->given[0]),
                         jinja_printed(run, call->given[1]),
                         jinja_integer_or(run, call->given[2], -1));
}

static jinja_value format(jinja_run *run, const jinja_call *call)
{
    jinja_value values = call->rest.values;

    if (call->rest.named.count > 0) {
        jinja_refuse(run, "'format' with named values");
    }
    values.kind = JINJA_TUPLE;
    return jinja_format_percent(run, to_string(run, call), values);
}

// A string, or a number of spaces.
static jinja_value indentation(jinja_run *run, jinja_value width)
{
    return width.kind == JINJA_STRING ? width
                                      : jinja_operate(run, JINJA_MULTIPLY, jinja_word(" "), width);
}

static jinja_value indent(jinja_run *run, const jinja_call *call)
{
    const jinja_value margin = indentation(run, jinja_or(call->given[0], jinja_integer(4)));
    const jinja_value text =
        jinja_concatenate(run, jinja_need_string(run, call->self), jinja_word("\n"));
    const jinja_value lines = jinja_split_lines(run, text, false);
    const size_t start = run->size;

    for (size_t i = 0; i < lines.count; i++) {
        const jinja_value line = lines.items[i];

        jinja_write_word(run, i > 0 ? "\n" : "");
        if (i == 0 ? jinja_is_true(call->given[1])
                   : line.count > 0 || jinja_is_true(call->given[2])) {
            jinja_write(run, margin);
        }
        jinja_write(run, line);
    }
    return jinja_capture(run, start);
}

// That of transformers, which is json.dumps and escapes nothing for HTML.
static jinja_value to_json(jinja_run *run, const jinja_call *call)
{
    const bool has_lines = jinja_is_given(call->given[1]);
    jinja_json_style style = {
        .is_ascii = jinja_is_true(call->given[0]),
        .indent = has_lines ? indentation(run, call->given[1]) : JINJA_VALUE(NONE),
        .comma = jinja_word(has_lines ? "," : ", "),
        .colon = jinja_word(": "),
        .sorts_keys = jinja_is_true(call->given[3]),
    };
    const size_t start = run->size;

    if (jinja_is_given(call->given[2])) {
        const jinja_value separators = jinja_items(run, call->given[2]);
        if (separators.count != 2) {
            jinja_fail(run, "'tojson' needs two separators, but got %u", separators.count);
        }
        style.comma = jinja_need_string(run, separators.items[0]);
        style.colon = jinja_need_string(run, separators.items[1]);
    }
    jinja_print_json(run, call->self, &style);
    return jinja_capture(run, start);
}

// The string as C's functions take it: without space around it, or underscores between digits.
static const char *digits_of(jinja_run *run, jinja_value string)
{
    const td_text text = jinja_text(jinja_strip(run, string, JINJA_VALUE(NONE), JINJA_BOTH_ENDS));
    char *digits = jinja_alloc(run, text.size + 1, 1);
    size_t size = 0;

    jinja_spend(run, 8 + text.size);
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] != '_' || i == 0 || i + 1 == text.size ||
            !isdigit((uint8_t)text.data[i - 1]) || !isdigit((uint8_t)text.data[i + 1])) {
            digits[size++] = text.data[i] ? text.data[i] : '?';
        }
    }
    digits[size] = '\0';
    return digits;
}

static bool read_float(jinja_run *run, jinja_value value, double *real)
{
    char *end;

    if (value.kind == JINJA_UNDEFINED) {
        jinja_wrong_kind(run, value, "a number or a string");
    }
    if (value.kind != JINJA_STRING) {
        *real = jinja_real_of(value);
        return jinja_is_number(value);
    }
    const char *digits = digits_of(run, value);
    *real = strtod(digits, &end);
    return end > digits && !*end && !strpbrk(digits, "xX(");
}

static jinja_value to_float(jinja_run *run, const jinja_call *call)
{
    double real;

    return read_float(run, call->self, &real) ? jinja_float(real)
                                              : jinja_or(call->given[0], jinja_float(0));
}

static jinja_value to_integer(jinja_run *run, const jinja_call *call)
{
    const int64_t base = jinja_integer_or(run, call->given[1], 10);
    double real;

    if (jinja_is_whole(call->self)) {
        return jinja_integer(call->self.integer);
    }
    if (call->self.kind == JINJA_STRING && base >= 2 && base <= 36) {
        const char *digits = digits_of(run, call->self);
        char *end;

        errno = 0;
        const int64_t integer = strtoll(digits, &end, (int)base);
        if (end > digits && !*end && errno == 0) {
            return jinja_integer(integer);
        }
    }
    if (!read_float(run, call->self, &real) || !isfinite(real)) {
        return jinja_or(call->given[0], jinja_integer(0));
    }
    if (fabs(real) >= 0x1p63) {
        jinja_refuse(run, "an integer of more than 64 bits");
    }
    return jinja_integer((int64_t)real);
}

static jinja_value need_number(jinja_run *run, jinja_value value)
{
    if (!jinja_is_number(value)) {
        jinja_wrong_kind(run, value, "a number");
    }
    return jinja_is_whole(value) ? jinja_integer(value.integer) : value;
}

static jinja_value absolute(jinja_run *run, const jinja_call *call)
{
    const jinja_value number = need_number(run, call->self);

    return signbit(jinja_real_of(number)) ? jinja_negate(run, number) : number;
}

static jinja_value rounded(jinja_run *run, const jinja_call *call)
{
    const jinja_value number = need_number(run, call->self);
    const int64_t places = jinja_integer_or(run, call->given[0], 0);
    const td_text method =
        jinja_text(jinja_need_string(run, jinja_or(call->given[1], jinja_word("common"))));
    const double real = jinja_real_of(number);
    char digits[512];

    if (places < 0 || places > 20) {
        jinja_refuse(run, "rounding to %lld places", (long long)places);
    }
    if (jinja_spells(method, "ceil") || jinja_spells(method, "floor")) {
        const double scale = pow(10, (double)places);
        return jinja_float((method.data[0] == 'c' ? ceil : floor)(real * scale) / scale + 0);
    }
    if (!jinja_spells(method, "common")) {
        jinja_fail(run, "'round' has no method '%.*s'", JINJA_SHOWN(method));
    }
    jinja_spend(run, 64 + snprintf(digits, sizeof digits, "%.*f", (int)places, real));
    return number.kind == JINJA_FLOAT ? jinja_float(strtod(digits, NULL)) : number;
}

const jinja_builtin jinja_filters[] = {
    {"default", or_default, .parameters = {"default_value", "boolean"}},
    {"d", or_default, .parameters = {"default_value", "boolean"}},
    {"string", .function = to_string},
    {"safe", .function = safe},
    {"escape", .function = escape},
    {"e", .function = escape},
    {"trim", trim, .parameters = {"chars"}},
    {"lower", change_case, .variant = JINJA_LOWER},
    {"upper", change_case, .variant = JINJA_UPPER},
    {"capitalize", change_case, .variant = JINJA_CAPITALIZED},
    {"title", change_case, .variant = JINJA_TITLE_WORDS},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"format", format, .takes_rest = true},
    {"indent", indent, .parameters = {"width", "first", "blank"}},
    {"tojson", to_json, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"int", to_integer, .parameters = {"default", "base"}},
    {"float", to_float, .parameters = {"default"}},
    {"abs", .function = absolute},
    {"round", rounded, .parameters = {"precision", "method"}},
    {0},
};
