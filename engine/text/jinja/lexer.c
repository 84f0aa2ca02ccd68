// Text, tags, and the literals inside tags.
#include "engine/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"
#include "engine/text/unicode.h"

// As jinja2 does, it makes every line end in LF, and drops the last of those.
jinja_lexer jinja_start_lexer(jinja_run *run, td_text source)
{
    char *copy = jinja_alloc(run, source.size + 1, 1);
    size_t size = 0;

    for (size_t i = 0; i < source.size; i++) {
        if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r') {
            copy[size++] = source.data[i] == '\r' ? '\n' : source.data[i];
        }
    }
    size -= size > 0 && copy[size - 1] == '\n';
    copy[size] = '\0';
    return (jinja_lexer){run, copy, copy + size, copy, copy, .line = 1};
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static const char *after_space(const char *at)
{
    while (jinja_is_space(td_character_at(at).code)) {
        at += td_character_at(at).size;
    }
    return at;
}

static void count_lines(jinja_lexer *lexer)
{
    for (; lexer->counted < lexer->at; lexer->counted++) {
        lexer->line += *lexer->counted == '\n';
    }
    lexer->run->line = lexer->line;
}

// Makes a token of all that lies before `end`.
static jinja_token take(jinja_lexer *lexer, jinja_token_kind kind, const char *end)
{
    const jinja_token token = {kind, {lexer->at, (size_t)(end - lexer->at)}, .line = lexer->line};

    lexer->at = end;
    return token;
}

// If a tag ends at `at`, the place after it and after the white space that it strips. Else NULL.
static const char *after_closer(const char *at, const char *closer)
{
    const bool is_output = closer[0] == '}';

    if (*at == '-' && starts_with(at + 1, closer)) {
        return after_space(at + 3);
    }
    if (*at == '+' && !is_output && starts_with(at + 1, closer)) {
        return at + 3;
    }
    return starts_with(at, closer) ? at + 2 + (!is_output && at[2] == '\n') : NULL;
}

static const char *after_opener(const char *tag)
{
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

// The same for a statement that is only this word.
static const char *after_tag(const char *tag, const char *word)
{
    const char *inside = starts_with(tag, "{%") ? after_space(after_opener(tag)) : "";

    return starts_with(inside, word) ? after_closer(after_space(inside + strlen(word)), "%}")
                                     : NULL;
}

static const char *next_tag(const jinja_lexer *lexer, const char *at)
{
    while (at < lexer->end && !(at[0] == '{' && at[1] && strchr("{%#", at[1]))) {
        at++;
    }
    return at;
}

static jinja_token take_text(jinja_lexer *lexer, const char *tag)
{
    jinja_token token = take(lexer, TOKEN_TEXT, tag);
    const jinja_value text = jinja_string(token.text);

    if (tag == lexer->end || tag[2] == '+') {
        return token;
    }
    const size_t solid = jinja_strip(lexer->run, text, JINJA_VALUE(NONE), JINJA_END).count;
    const char *newline = memrchr(text.bytes + solid, '\n', text.count - solid);
    const bool starts_line = text.bytes == lexer->start || text.bytes[-1] == '\n';

    if (tag[2] == '-') {
        token.text.size = solid;
    } else if (tag[1] != '{' && newline) {
        token.text.size = (size_t)(newline + 1 - text.bytes);
    } else if (tag[1] != '{' && solid == 0 && starts_line) {
        token.text.size = 0;
    }
    return token;
}

static jinja_token take_raw(jinja_lexer *lexer, const char *inside)
{
    const char *tag = inside;

    while (!after_tag(tag, "endraw")) {
        if (tag++ == lexer->end) {
            jinja_fail(lexer->run, "'raw' has no 'endraw'");
        }
    }
    // The opening tag keeps the newline after it.
    lexer->at = inside - (starts_with(inside - 3, "%}\n") && inside[-4] != '-');
    const jinja_token token = take_text(lexer, tag);
    lexer->at = after_tag(tag, "endraw");
    return token;
}

// A comment is an empty text.
static jinja_token take_comment(jinja_lexer *lexer)
{
    const char *at = after_opener(lexer->at);

    while (!after_closer(at, "#}")) {
        if (at++ == lexer->end) {
            jinja_fail(lexer->run, "a comment has no end");
        }
    }
    lexer->at = after_closer(at, "#}");
    return take(lexer, TOKEN_TEXT, lexer->at);
}

static jinja_token next_outside(jinja_lexer *lexer)
{
    const char *tag = next_tag(lexer, lexer->at);

    if (tag > lexer->at) {
        return take_text(lexer, tag);
    }
    if (tag[1] == '#') {
        return take_comment(lexer);
    }
    if (after_tag(tag, "raw")) {
        return take_raw(lexer, after_tag(tag, "raw"));
    }
    lexer->closer = tag[1] == '{' ? "}}" : "%}";
    return take(lexer, tag[1] == '{' ? TOKEN_OPEN_OUTPUT : TOKEN_OPEN_STATEMENT, after_opener(tag));
}

static int digit_value(char digit)
{
    const int lower = tolower((uint8_t)digit);

    return isdigit(lower) ? lower - '0' : isxdigit(lower) ? lower - 'a' + 10 : 16;
}

// Writes what the escape after a backslash stands for, and returns its end.
static const char *write_escape(jinja_run *run, const char *at)
{
    static const char letters[] = "\\'\"abfnrtv";
    const char *known = *at ? strchr(letters, *at) : NULL;
    const int digits = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    uint32_t code = 0;

    if (*at == '\n') {
        return at + 1;
    }
    if (*at == 'N') {
        jinja_refuse(run, "the escape '\\N'");
    }
    if (known) {
        code = (uint8_t) "\\'\"\a\b\f\n\r\t\v"[known - letters];
        at++;
    } else if (digits > 0) {
        for (const char *end = ++at + digits; at < end; at++) {
            if (digit_value(*at) == 16) {
                jinja_fail(run, "an escape has fewer than its %d digits", digits);
            }
            code = 16 * code + digit_value(*at);
        }
    } else if (digit_value(*at) < 8) {
        for (int i = 0; i < 3 && digit_value(*at) < 8; i++) {
            code = 8 * code + digit_value(*at++);
        }
    } else {
        code = '\\';
    }
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
        jinja_fail(run, "U+%X is not a character", code);
    }
    jinja_write_character(run, code, JINJA_FROM_TEMPLATE);
    return at;
}

static jinja_token take_string(jinja_lexer *lexer)
{
    const char quote = *lexer->at;
    const char *at = lexer->at + 1;

    while (*at != quote) {
        const char *plain = at;

        while (at < lexer->end && *at != quote && *at != '\\') {
            at++;
        }
        if (at == lexer->end) {
            jinja_fail(lexer->run, "a string has no end");
        }
        jinja_write(lexer->run, jinja_string((td_text){plain, (size_t)(at - plain)}));
        at = *at == '\\' ? write_escape(lexer->run, at + 1) : at;
    }
    jinja_token token = take(lexer, TOKEN_STRING, at + 1);
    token.value = jinja_capture(lexer->run, 0);
    return token;
}

// Writes the digits at `at`, without the underscores between them, and returns their end.
static const char *write_digits(jinja_run *run, const char *at, int base)
{
    while (digit_value(at[*at == '_']) < base) {
        at += *at == '_';
        jinja_write_character(run, (uint8_t)*at++, JINJA_FROM_TEMPLATE);
    }
    return at;
}

static jinja_token take_number(jinja_lexer *lexer)
{
    jinja_run *run = lexer->run;
    const char *at = lexer->at;
    const int letter = at[0] == '0' ? tolower((uint8_t)at[1]) : 0;
    const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    const bool may_be_float = base == 10 && at[-1] != '.'; // in a.0.1 both are indices

    jinja_write_word(run, "0");
    const char *whole = at = write_digits(run, base == 10 ? at : at + 2, base);
    if (may_be_float && at[0] == '.' && isdigit((uint8_t)at[1])) {
        jinja_write_word(run, ".");
        at = write_digits(run, at + 1, 10);
    }
    if (may_be_float && (at[0] == 'e' || at[0] == 'E')) {
        const char *exponent = at + 1 + (at[1] == '-' || at[1] == '+');
        if (isdigit((uint8_t)*exponent)) {
            jinja_write_word(run, at[1] == '-' ? "e-" : "e");
            at = write_digits(run, exponent, 10);
        }
    }
    run->text[run->size] = '\0';
    run->size = 0;

    jinja_token token = take(lexer, TOKEN_NUMBER, at);
    errno = 0;
    token.value = at > whole ? jinja_float(strtod(run->text, NULL))
                             : jinja_integer(strtoll(run->text, NULL, base));
    if (at == whole && errno != 0) {
        jinja_refuse(run, "an integer of more than 64 bits");
    }
    return token;
}

static jinja_token take_symbol(jinja_lexer *lexer)
{
    const char *at = lexer->at;

    if (!*at || (!strchr("+-/*%~[](){}<>=.:|,", *at) && !starts_with(at, "!="))) {
        jinja_fail(lexer->run, "did not expect '%.*s'", (int)td_character_at(at).size, at);
    }
    const bool is_double = strchr("/*", *at) ? at[1] == *at : strchr("=!<>", *at) && at[1] == '=';
    lexer->open_braces += (*at == '{') - (*at == '}');
    return take(lexer, TOKEN_SYMBOL, at + 1 + is_double);
}

static jinja_token next_inside(jinja_lexer *lexer)
{
    const char *at = lexer->at;
    const char *end = lexer->open_braces > 0 ? NULL : after_closer(at, lexer->closer);

    if (end) {
        lexer->closer = NULL;
        return take(lexer, TOKEN_CLOSE, end);
    }
    if (*at == '"' || *at == '\'') {
        return take_string(lexer);
    }
    if (isdigit((uint8_t)*at)) {
        return take_number(lexer);
    }
    while (td_is_word_character(td_character_at(at).code)) {
        at += td_character_at(at).size;
    }
    return at > lexer->at ? take(lexer, TOKEN_NAME, at) : take_symbol(lexer);
}

jinja_token jinja_next_token(jinja_lexer *lexer)
{
    if (lexer->closer) {
        lexer->at = after_space(lexer->at);
    }
    count_lines(lexer);
    if (lexer->at == lexer->end) {
        return take(lexer, TOKEN_END, lexer->end);
    }
    return lexer->closer ? next_inside(lexer) : next_outside(lexer);
}
