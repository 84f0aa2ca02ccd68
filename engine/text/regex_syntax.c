// Translates a regular expression, a piece of syntax at a time.
#include "engine/text/regex_syntax.h"

#include <ctype.h>
#include <string.h>

#include "engine/text/recent_characters.h"
#include "proto/core/buffer.h"

// Unicode's White_Space. PCRE2's own \s also takes U+180E, which Oniguruma's does not.
#define SPACE "\\t-\\r\\x{85}\\p{Z}"

typedef struct {
    const char *start;
    const char *at; // the expression ends with a NUL
    int class_depth;
    bool adds_recent;
    td_buffer out;
} translator;

static void copy(translator *self, size_t size)
{
    td_buffer_append(&self->out, self->at, size);
    self->at += size;
}

static bool is_next(const translator *self, const char *text)
{
    return strncmp(self->at, text, strlen(text)) == 0;
}

// Each function below returns false, and stays where it is, at syntax that it cannot translate.

// Writes a general category or a script, as a class of its own unless it is inside one.
static bool put_property(translator *self, td_text name, bool is_negated)
{
    const bool is_category = name.size <= 2;

    if (name.size == 0 || (is_negated && self->class_depth > 0)) {
        return false;
    }
    td_write(&self->out, self->class_depth > 0 ? "" : is_negated ? "[^" : "[");
    td_write(&self->out, is_category ? "\\p{" : "\\p{sc:");
    td_buffer_append(&self->out, name.data, name.size);
    td_write(&self->out, "}");
    for (size_t i = 0; self->adds_recent && is_category && i < td_recent_character_count; i++) {
        const td_character_range *range = &td_recent_characters[i];

        if (memcmp(range->category, name.data, name.size) == 0) {
            td_write_format(&self->out, "\\x{%X}-\\x{%X}", range->first, range->last);
        }
    }
    td_write(&self->out, self->class_depth > 0 ? "" : "]");
    return true;
}

static bool translate_property(translator *self)
{
    const char *end = strchr(self->at, '}');

    if (self->at[2] != '{' || !end) {
        return false;
    }
    const bool has_caret = self->at[3] == '^';
    const char *name = self->at + 3 + has_caret;
    if (!put_property(self, (td_text){name, (size_t)(end - name)},
                      has_caret != (self->at[1] == 'P'))) {
        return false;
    }
    self->at = end + 1;
    return true;
}

static bool translate_code_point(translator *self)
{
    static const char digits[] = "0123456789abcdefABCDEF";
    const char *number = self->at + 2;

    if (self->at[1] == 'u' && strspn(number, digits) >= 4) {
        td_write(&self->out, "\\x{");
        self->at = number;
        copy(self, 4);
        td_write(&self->out, "}");
        return true;
    }
    if (is_next(self, "\\x{") && number[1 + strspn(number + 1, digits)] == '}') {
        copy(self, 4 + strspn(number + 1, digits));
        return true;
    }
    // Oniguruma reads a larger number as one byte of a character.
    if (self->at[1] == 'x' && strspn(number, digits) >= 2 && number[0] < '8') {
        copy(self, 4);
        return true;
    }
    return false;
}

static bool translate_escape(translator *self)
{
    const char letter = self->at[1];
    const bool is_in_class = self->class_depth > 0;

    if (letter == 'p' || letter == 'P') {
        return translate_property(self);
    }
    if (letter == 'u' || letter == 'x') {
        return translate_code_point(self);
    }
    if (letter == 'd' || letter == 'D') {
        if (!put_property(self, (td_text){"Nd", 2}, letter == 'D')) {
            return false;
        }
    } else if (letter == 's') {
        td_write(&self->out, is_in_class ? SPACE : "[" SPACE "]");
    } else if (letter == 'S') {
        td_write(&self->out, is_in_class ? "\\S\\x{180E}" : "[^" SPACE "]");
    } else if (letter == 'v') {
        td_write(&self->out, "\\x{0B}");
    } else if (letter && (!isalnum((uint8_t)letter) || strchr("aefnrtAzZ", letter))) {
        td_buffer_append(&self->out, self->at, 2);
    } else {
        return false;
    }
    self->at += 2;
    return true;
}

// A class inside another adds its characters to it.
static bool translate_in_class(translator *self)
{
    if (is_next(self, "&&") || is_next(self, "[^") || is_next(self, "[:")) {
        return false;
    }
    if (*self->at == '[') {
        self->class_depth++;
        self->at++;
    } else if (*self->at == ']' && --self->class_depth > 0) {
        self->at++;
    } else {
        copy(self, 1);
    }
    return true;
}

// Oniguruma repeats an interval that + follows, and makes {n}? optional.
static bool translate_interval(translator *self)
{
    const size_t size = strspn(self->at + 1, "0123456789,");
    const char *end = self->at + 1 + size;

    if (*end != '}' || size == 0) {
        copy(self, 1);
        return true;
    }
    if (end[1] == '+' || (end[1] == '?' && !memchr(self->at, ',', size + 1)) ||
        is_next(self, "{,}")) {
        return false;
    }
    copy(self, 1);
    td_write(&self->out, *self->at == ',' ? "0" : "");
    copy(self, size + 1);
    return true;
}

static bool is_known_group(const translator *self)
{
    static const char *const openings[] = {"(?:", "(?=", "(?!", "(?<", "(?>", "(?i:"};

    for (size_t i = 0; i < TD_COUNT(openings); i++) {
        if (is_next(self, openings[i])) {
            return true;
        }
    }
    return self->at == self->start && is_next(self, "(?i)");
}

static bool translate_next(translator *self)
{
    if (*self->at == '\\') {
        return translate_escape(self);
    }
    if (self->class_depth > 0) {
        return translate_in_class(self);
    }
    if (*self->at == '{') {
        return translate_interval(self);
    }
    if (*self->at == '[') {
        self->class_depth = 1;
        copy(self, is_next(self, "[^") ? 2 : 1);
        copy(self, *self->at == ']');
        return true;
    }
    if (is_next(self, "(*") || (is_next(self, "(?") && !is_known_group(self))) {
        return false;
    }
    copy(self, 1);
    return true;
}

td_status td_translate_regex(char **translated, const char *regex, bool adds_recent,
                             td_error *error)
{
    translator self = {.start = regex, .at = regex, .adds_recent = adds_recent};

    td_write(&self.out, "(*LF)");
    while (*self.at) {
        if (!translate_next(&self)) {
            td_buffer_free(&self.out);
            return td_fail(error, TD_UNSUPPORTED, "its pattern is not supported at '%.12s'",
                           self.at);
        }
    }
    td_buffer_append(&self.out, "", 1);
    if (self.out.failed) {
        td_buffer_free(&self.out);
        return td_fail_memory(error);
    }
    *translated = self.out.data;
    return TD_OK;
}
