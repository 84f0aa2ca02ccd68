// Replaces or escapes controls.
#include "clients/cli/plain_text.h"

#include <string.h>
#include <unistd.h>

#include "proto/core/utf8.h"

#define REPLACEMENT "\uFFFD"

td_character td_take_character(td_text *text)
{
    td_character taken = {.code = 0xFFFD, .shown = {REPLACEMENT, strlen(REPLACEMENT)}};
    size_t size;

    if (td_utf8_next(text->data, text->size, &size) == TD_UTF8_VALID) {
        taken.code = td_utf8_code_point(text->data, size);
        if (!td_utf8_is_control(text->data, size)) {
            taken.shown = (td_text){text->data, size};
            taken.is_plain = true;
        }
    }
    *text = (td_text){text->data + size, text->size - size};
    return taken;
}

// Plain characters go out in runs, as stderr has no buffer.
static void print_with(FILE *out, td_text text, void (*print_other)(FILE *out, uint32_t code))
{
    const char *run = text.data;

    while (text.size > 0) {
        const char *at = text.data;
        const td_character next = td_take_character(&text);
        if (!next.is_plain) {
            fwrite(run, 1, (size_t)(at - run), out);
            print_other(out, next.code);
            run = text.data;
        }
    }
    if (run != text.data) {
        fwrite(run, 1, (size_t)(text.data - run), out);
    }
}

static void replace(FILE *out, uint32_t code)
{
    (void)code;
    fputs(REPLACEMENT, out);
}

static void replace_unless_layout(FILE *out, uint32_t code)
{
    fputs(code == '\n' ? "\n" : code == '\t' ? "\t" : REPLACEMENT, out);
}

static void escape(FILE *out, uint32_t code)
{
    if (code < ' ') { // JSON has these only as the space between values
        fputc(code == '\n' ? '\n' : ' ', out);
    } else {
        fprintf(out, "\\u%04x", code);
    }
}

void td_print_text(FILE *out, td_text text)
{
    if (isatty(fileno(out))) {
        print_with(out, text, replace_unless_layout);
    } else if (text.size > 0) {
        fwrite(text.data, 1, text.size, out);
    }
}

void td_print_label(FILE *out, td_text text)
{
    print_with(out, text, replace);
}

void td_print_json_text(FILE *out, td_text json)
{
    print_with(out, json, escape);
}
