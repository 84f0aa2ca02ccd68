// The output, and values in Python's notation and in JSON.
#include "engine/text/jinja/write.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/unicode.h"
#include "proto/core/alloc.h"

#define PRINTF_STEPS 16

void jinja_write(jinja_run *run, jinja_value string)
{
    const size_t size = run->size + string.count;

    jinja_spend_bytes(run, string.count);
    if (size > run->max_size) {
        jinja_stop(run, TD_TOO_LARGE, "it writes more than %s", td_bytes_text(run->max_size).text);
    }
    if (size >= run->origins_capacity &&
        !(td_reserve(&run->text, &run->text_capacity, size + 1024, 1) &&
          td_reserve(&run->origins, &run->origins_capacity, size + 1024, 1))) {
        jinja_out_of_memory(run);
    }
    memcpy(run->text + run->size, string.bytes, string.count);
    if (string.origins) {
        memcpy(run->origins + run->size, string.origins, string.count);
    } else {
        memset(run->origins + run->size, string.origin, string.count);
    }
    run->size = size;
}

void jinja_write_word(jinja_run *run, const char *word)
{
    jinja_write(run, jinja_word(word));
}

void jinja_write_character(jinja_run *run, uint32_t code, uint8_t origin)
{
    char bytes[4];
    const size_t size = utf8proc_encode_char((utf8proc_int32_t)code, (utf8proc_uint8_t *)bytes);

    jinja_write(run, JINJA_VALUE(STRING, .bytes = bytes, .count = size, .origin = origin));
}

void jinja_write_format(jinja_run *run, uint8_t origin, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    jinja_spend(run, PRINTF_STEPS + strlen(text));
    jinja_write(run, JINJA_VALUE(STRING, .bytes = text, .count = strlen(text), .origin = origin));
}

jinja_value jinja_capture(jinja_run *run, size_t start)
{
    const size_t size = run->size - start;

    if (size == 0) {
        return jinja_word("");
    }
    const uint8_t *origins = run->origins + start;
    jinja_value string = JINJA_VALUE(STRING, .count = size, .origin = origins[0]);

    string.bytes = memcpy(jinja_alloc(run, size, 1), run->text + start, size);
    if (memcmp(origins, origins + 1, size - 1) != 0) {
        string.origins = memcpy(jinja_alloc(run, size + 1, 1), origins, size);
        string.origins[size] = JINJA_FROM_TEMPLATE;
    }
    run->size = start;
    return string;
}

// With the fewest digits that read back as the same number.
static void print_float(jinja_run *run, double real)
{
    char text[32];
    int digits = isnormal(real) ? 14 : 0;

    if (!isfinite(real)) {
        jinja_write_word(run, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    do {
        jinja_spend(run, 4 * PRINTF_STEPS);
        snprintf(text, sizeof text, "%.*e", digits++, real);
    } while (digits < 17 && strtod(text, NULL) != real);

    const char *letter = strchr(text, 'e');
    const int exponent = (int)strtol(letter + 1, NULL, 10);
    for (const char *last = letter - 1; digits > 1 && *last == '0'; last--) {
        digits--;
    }
    if (exponent < -4 || exponent >= 16) {
        jinja_write_format(run, JINJA_FROM_TEMPLATE, "%.*e", digits - 1, real);
    } else {
        jinja_write_format(run, JINJA_FROM_TEMPLATE, "%.*f", TD_MAX(digits - 1 - exponent, 1),
                           real);
    }
}

typedef enum {
    AS_PYTHON,
    AS_JSON,
    AS_ASCII_JSON,
} quoting;

static bool needs_escape(uint32_t code, quoting way, char quote)
{
    if (code < 0x7F) {
        return code < ' ' || code == '\\' || code == (uint32_t)quote;
    }
    return way == AS_PYTHON ? strchr("CZ", td_category(code)[0]) != NULL : way == AS_ASCII_JSON;
}

static void write_escape(jinja_run *run, uint32_t code, quoting way, uint8_t origin)
{
    const char *characters = way == AS_PYTHON ? "\\\"'\n\r\t" : "\\\"'\n\r\t\b\f";
    const char *known = code > 0 && code < 0x7F ? strchr(characters, (int)code) : NULL;

    if (known) {
        jinja_write_character(run, '\\', origin);
        jinja_write_character(run, "\\\"'nrtbf"[known - characters], origin);
    } else if (code < 0x100 && way == AS_PYTHON) {
        jinja_write_format(run, origin, "\\x%02x", code);
    } else if (code < 0x10000) {
        jinja_write_format(run, origin, "\\u%04x", code);
    } else if (way == AS_PYTHON) {
        jinja_write_format(run, origin, "\\U%08x", code);
    } else {
        jinja_write_format(run, origin, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10),
                           0xDC00 + (code & 0x3FF));
    }
}

static void write_quoted(jinja_run *run, jinja_value string, quoting way)
{
    const bool is_single = way == AS_PYTHON && (!memchr(string.bytes, '\'', string.count) ||
                                                memchr(string.bytes, '"', string.count));
    const char *quote = is_single ? "'" : "\"";
    size_t written = 0;

    jinja_spend_bytes(run, 4 * (size_t)string.count);
    jinja_write_word(run, quote);
    for (size_t at = 0, end; at < string.count; at = end) {
        const td_character character = td_character_at(string.bytes + at);

        end = at + character.size;
        if (needs_escape(character.code, way, *quote)) {
            jinja_write(run, jinja_substring(string, written, at));
            write_escape(run, character.code, way, jinja_origin_at(string, at));
            written = end;
        }
    }
    jinja_write(run, jinja_substring(string, written, string.count));
    jinja_write_word(run, quote);
}

static void print_items(jinja_run *run, jinja_value value, const char *open, const char *close)
{
    const bool is_dict = value.kind == JINJA_DICT;

    jinja_descend(run);
    jinja_write_word(run, open);
    for (size_t i = 0; i < (is_dict ? 2 * value.count : value.count); i++) {
        jinja_write_word(run, i == 0 ? "" : is_dict && i % 2 ? ": " : ", ");
        jinja_print_repr(run, value.items[i]);
    }
    jinja_write_word(run, close);
    jinja_ascend(run);
}

void jinja_print_repr(jinja_run *run, jinja_value value)
{
    switch (value.kind) {
    case JINJA_UNDEFINED:
        jinja_write_word(run, "Undefined");
        break;
    case JINJA_NONE:
        jinja_write_word(run, "None");
        break;
    case JINJA_BOOLEAN:
        jinja_write_word(run, value.integer ? "True" : "False");
        break;
    case JINJA_INTEGER:
        jinja_write_format(run, JINJA_FROM_TEMPLATE, "%lld", (long long)value.integer);
        break;
    case JINJA_FLOAT:
        print_float(run, value.real);
        break;
    case JINJA_STRING:
        jinja_write_word(run, value.is_markup ? "Markup(" : "");
        write_quoted(run, value, AS_PYTHON);
        jinja_write_word(run, value.is_markup ? ")" : "");
        break;
    case JINJA_LIST:
        print_items(run, value, "[", "]");
        break;
    case JINJA_TUPLE:
        print_items(run, value, "(", value.count == 1 ? ",)" : ")");
        break;
    case JINJA_DICT:
        print_items(run, value, "{", "}");
        break;
    default:
        jinja_refuse(run, "printing %s", jinja_kind_name(value));
    }
}

void jinja_print(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING) {
        jinja_write(run, value);
    } else if (value.kind != JINJA_UNDEFINED) {
        jinja_print_repr(run, value);
    }
}

jinja_value jinja_printed(jinja_run *run, jinja_value value)
{
    const size_t start = run->size;

    if (value.kind == JINJA_STRING) {
        return value;
    }
    jinja_print(run, value);
    return jinja_capture(run, start);
}

static void print_json(jinja_run *run, jinja_value value, const jinja_json_style *style, int level);

static void start_json_line(jinja_run *run, const jinja_json_style *style, int level)
{
    if (style->indent.kind == JINJA_STRING) {
        jinja_write_word(run, "\n");
        for (int i = 0; i < level; i++) {
            jinja_write(run, style->indent);
        }
    }
}

static void print_json_key(jinja_run *run, jinja_value key, const jinja_json_style *style)
{
    const char *quote = key.kind == JINJA_STRING ? "" : "\"";

    if (key.kind == JINJA_TUPLE) {
        jinja_fail(run, "a tuple cannot be a key in JSON");
    }
    jinja_write_word(run, quote);
    print_json(run, key, style, 0);
    jinja_write_word(run, quote);
    jinja_write(run, style->colon);
}

static void print_json_items(jinja_run *run, jinja_value value, const jinja_json_style *style,
                             int level)
{
    const bool is_dict = value.kind == JINJA_DICT;
    const bool is_sorted = is_dict && style->sorts_keys;

    if (is_sorted) {
        value = jinja_sorted(run, jinja_pairs(run, value), jinja_items(run, value), false);
    }
    jinja_descend(run);
    jinja_write_word(run, is_dict ? "{" : "[");
    for (size_t i = 0; i < value.count; i++) {
        const jinja_value *item =
            is_sorted ? value.items[i].items : &value.items[is_dict ? 2 * i : i];

        if (i > 0) {
            jinja_write(run, style->comma);
        }
        start_json_line(run, style, level + 1);
        if (is_dict) {
            print_json_key(run, *item++, style);
        }
        print_json(run, *item, style, level + 1);
    }
    if (value.count > 0) {
        start_json_line(run, style, level);
    }
    jinja_write_word(run, is_dict ? "}" : "]");
    jinja_ascend(run);
}

static void print_json(jinja_run *run, jinja_value value, const jinja_json_style *style, int level)
{
    if (value.kind == JINJA_STRING) {
        write_quoted(run, value, style->is_ascii ? AS_ASCII_JSON : AS_JSON);
    } else if (value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_DICT) {
        print_json_items(run, value, style, level);
    } else if (value.kind == JINJA_NONE) {
        jinja_write_word(run, "null");
    } else if (value.kind == JINJA_BOOLEAN) {
        jinja_write_word(run, value.integer ? "true" : "false");
    } else if (value.kind == JINJA_FLOAT && !isfinite(value.real)) {
        jinja_write_word(run, isnan(value.real) ? "NaN"
                              : value.real < 0  ? "-Infinity"
                                                : "Infinity");
    } else if (jinja_is_number(value)) {
        jinja_print_repr(run, value);
    } else {
        jinja_wrong_kind(run, value, "something that JSON can hold");
    }
}

void jinja_print_json(jinja_run *run, jinja_value value, const jinja_json_style *style)
{
    print_json(run, value, style, 0);
}
