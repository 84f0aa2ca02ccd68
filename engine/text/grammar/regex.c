// A recursive descent over a regular expression.
#include "engine/text/grammar/regex.h"

#include <ctype.h>
#include <string.h>

#include "engine/text/grammar/regex_classes.h"
#include "proto/core/utf8.h"

// In place of a character: a class was read, or nothing could be.
#define NO_CHARACTER UINT32_MAX

// What a named class costs to make, in the builder's units.
#define CLASS_WORK 512

typedef struct {
    td_expr_builder *builder;
    td_text text;
    size_t at;
    int depth;
    bool is_in_json;
} parser;

// A part of the expression, by whether it is anchored at the text's start, and at its end.
typedef struct {
    td_expr of[2][2];
} piece;

static piece unanchored(td_expr expr)
{
    return (piece){.of[0][0] = expr};
}

static td_expr refuse(parser *self, td_status status, size_t at, const char *problem)
{
    size_t column = 1;

    for (size_t i = 0; i < at; i++) {
        column += (self->text.data[i] & 0xC0) != 0x80;
    }
    self->at = self->text.size;
    return td_expr_fail(self->builder, status, "%s, at character %zu", problem, column);
}

static bool is_done(const parser *self)
{
    return self->at == self->text.size || td_expr_failed(self->builder);
}

static bool sees(const parser *self, const char *string)
{
    return self->text.size - self->at >= strlen(string) &&
           memcmp(self->text.data + self->at, string, strlen(string)) == 0;
}

static bool take(parser *self, const char *string)
{
    const bool is_there = sees(self, string);

    self->at += is_there ? strlen(string) : 0;
    return is_there;
}

// The next byte, or 0 at the end.
static unsigned char peek(const parser *self)
{
    return self->at < self->text.size ? self->text.data[self->at] : 0;
}

// The text up to `closer`, which is taken too. It has no data if that never comes.
static td_text take_until(parser *self, char closer)
{
    const char *start = self->text.data + self->at;
    const char *end = memchr(start, closer, self->text.size - self->at);

    if (!end) {
        return (td_text){0};
    }
    self->at += (size_t)(end - start) + 1;
    return (td_text){start, (size_t)(end - start)};
}

// ---- Characters ----

static uint32_t take_character(parser *self)
{
    const char *start = self->text.data + self->at;
    size_t length;

    td_utf8_next(start, self->text.size - self->at, &length);
    self->at += length;
    return td_utf8_code_point(start, length);
}

static uint32_t take_hexadecimal(parser *self, int digits, size_t start)
{
    uint32_t code = 0;

    for (; digits > 0 && isxdigit(peek(self)); digits--, self->at++) {
        code =
            16 * code + (isdigit(peek(self)) ? peek(self) - '0' : tolower(peek(self)) - 'a' + 10);
    }
    if (digits > 0 || code > TD_LAST_CHARACTER) {
        refuse(self, TD_INVALID_ARGUMENT, start, "an escape has no valid character code");
        return NO_CHARACTER;
    }
    return code;
}

static void take_category(parser *self, td_characters *set, bool inverse, size_t start)
{
    if (!take(self, "{") || !td_add_category(set, take_until(self, '}'), inverse)) {
        refuse(self, TD_UNSUPPORTED, start,
               "\\p is supported only with a general category, such as \\p{L} or \\p{Lu}");
    }
}

// What follows a backslash: a character, or a class, which it adds to the set.
static uint32_t take_escape(parser *self, td_characters *set, bool will_be_inverted)
{
    static const char letters[] = "afnrtv";
    const size_t start = self->at - 1;
    const char letter = (char)peek(self);

    if (self->at == self->text.size) {
        refuse(self, TD_INVALID_ARGUMENT, start, "a backslash has nothing after it");
        return NO_CHARACTER;
    }
    if (!isalnum((unsigned char)letter)) {
        return take_character(self);
    }
    self->at++;
    if (strchr(letters, letter)) {
        return (uint32_t) "\a\f\n\r\t\v"[strchr(letters, letter) - letters];
    }
    if (strchr("xuU", letter)) {
        return take_hexadecimal(self, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, start);
    }
    if (letter == '0' && !isdigit(peek(self))) {
        return 0;
    }
    td_expr_spend(self->builder, strchr("dws", letter) && !will_be_inverted ? 1 : CLASS_WORK);
    if (strchr("dDwWsS", letter)) {
        td_add_escape_class(set, letter, will_be_inverted);
    } else if (strchr("pP", letter)) {
        take_category(self, set, letter == 'P', start);
    } else if (strchr("bB", letter)) {
        refuse(self, TD_UNSUPPORTED, start, "a word boundary is not supported");
    } else if (isdigit((unsigned char)letter) || letter == 'k') {
        refuse(self, TD_UNSUPPORTED, start, "a backreference or an octal escape is not supported");
    } else {
        refuse(self, TD_INVALID_ARGUMENT, start, "an escape is unknown");
    }
    return NO_CHARACTER;
}

static uint32_t take_member(parser *self, td_characters *set, bool will_be_inverted)
{
    return take(self, "\\") ? take_escape(self, set, will_be_inverted) : take_character(self);
}

// What follows "[".
static void take_brackets(parser *self, td_characters *set)
{
    const size_t start = self->at - 1;
    const bool inverse = take(self, "^");

    for (bool is_first = true; is_first || !take(self, "]"); is_first = false) {
        const size_t member = self->at;

        if (is_done(self)) {
            refuse(self, TD_INVALID_ARGUMENT, start, "a bracket is not closed");
            return;
        }
        if (sees(self, "[:")) {
            refuse(self, TD_UNSUPPORTED, member, "a POSIX class is not supported");
            return;
        }

        const uint32_t first = take_member(self, set, inverse);
        if (first == NO_CHARACTER) {
            continue;
        }

        const bool is_range = !sees(self, "-]") && take(self, "-") && !is_done(self);
        const uint32_t last = is_range ? take_member(self, set, inverse) : first;
        if (last == NO_CHARACTER || last < first) {
            refuse(self, TD_INVALID_ARGUMENT, member, "a range does not run from low to high");
            return;
        }
        td_characters_add(set, first, last);
    }
    if (inverse) {
        td_characters_invert(set);
    }
}

static td_expr one_of_set(const parser *self, td_characters *set)
{
    return td_expr_character(self->builder, self->is_in_json
                                                ? td_spell_in_json(self->builder, set)
                                                : td_spell_in_utf8(self->builder, set));
}

// A schema's patterns are JavaScript's, whose dot leaves out more than a line feed.
static td_expr take_set(parser *self)
{
    td_characters set = {0};

    if (take(self, ".")) {
        td_characters_add(&set, '\n', '\n');
        if (self->is_in_json) {
            td_characters_add(&set, '\r', '\r');
            td_characters_add(&set, 0x2028, 0x2029);
        }
        td_characters_invert(&set);
    } else if (take(self, "[")) {
        take_brackets(self, &set);
    } else {
        const uint32_t character = take_member(self, &set, false);

        if (character != NO_CHARACTER) {
            td_characters_add(&set, character, character);
        }
    }
    return one_of_set(self, &set);
}

// ---- Structure ----

static piece take_alternatives(parser *self);

// What follows "(".
static piece take_group(parser *self)
{
    const size_t start = self->at - 1;

    if (sees(self, "?=") || sees(self, "?!") || sees(self, "?<=") || sees(self, "?<!")) {
        refuse(self, TD_UNSUPPORTED, start, "a lookahead or a lookbehind is not supported");
    } else if (take(self, "?P<") || take(self, "?<")) {
        if (!take_until(self, '>').data) {
            refuse(self, TD_INVALID_ARGUMENT, start, "a group's name is not closed");
        }
    } else if (!take(self, "?:") && sees(self, "?")) {
        refuse(self, TD_UNSUPPORTED, start, "a flag or a special group is not supported");
    }
    if (++self->depth > TD_MAX_REGEX_DEPTH) {
        return unanchored(td_expr_fail(self->builder, TD_TOO_LARGE,
                                       "its groups nest more than %d deep", TD_MAX_REGEX_DEPTH));
    }

    const piece inside = take_alternatives(self);
    self->depth--;
    if (!take(self, ")")) {
        refuse(self, TD_INVALID_ARGUMENT, start, "a group is not closed");
    }
    return inside;
}

static uint32_t take_count(parser *self, uint32_t fallback)
{
    uint32_t count = isdigit(peek(self)) ? 0 : fallback;

    for (; isdigit(peek(self)); self->at++) {
        count = td_saturate((uint64_t)count * 10 + peek(self) - '0');
    }
    return count;
}

// A brace that begins no count is an ordinary character.
static bool take_quantifier(parser *self, td_counts *times)
{
    const size_t start = self->at;

    if (peek(self) == '*' || peek(self) == '+' || peek(self) == '?') {
        *times = (td_counts){peek(self) == '+', peek(self) == '?' ? 1 : TD_UNBOUNDED};
        self->at++;
        return true;
    }
    if (!sees(self, "{}") && take(self, "{")) {
        times->least = take_count(self, 0);
        times->most = take(self, ",") ? take_count(self, TD_UNBOUNDED) : times->least;
        if (take(self, "}")) {
            return true;
        }
    }
    self->at = start;
    return false;
}

static piece take_atom(parser *self)
{
    const size_t start = self->at;
    td_counts times;

    if (take(self, "^") || take(self, "\\A")) {
        return (piece){.of[1][0] = TD_EMPTY};
    }
    if (take(self, "$") || take(self, "\\Z") || take(self, "\\z")) {
        return (piece){.of[0][1] = TD_EMPTY};
    }
    if (take_quantifier(self, &times)) {
        return unanchored(refuse(self, TD_INVALID_ARGUMENT, start, "there is nothing to repeat"));
    }
    return take(self, "(") ? take_group(self) : unanchored(take_set(self));
}

static bool has_start_anchor(piece part)
{
    return part.of[1][0] != TD_NEVER || part.of[1][1] != TD_NEVER;
}

static bool has_end_anchor(piece part)
{
    return part.of[0][1] != TD_NEVER || part.of[1][1] != TD_NEVER;
}

// A lazy repeat matches the same texts. One whose body may be empty needs no least count.
static piece take_repeat(parser *self)
{
    td_expr_builder *builder = self->builder;
    piece atom = take_atom(self);
    const size_t start = self->at;
    td_counts times;

    if (is_done(self) || !take_quantifier(self, &times)) {
        return atom;
    }
    if (times.least > times.most) {
        refuse(self, TD_INVALID_ARGUMENT, start, "a count does not run from low to high");
    } else if (sees(self, "+")) {
        refuse(self, TD_UNSUPPORTED, start, "a possessive repeat is not supported");
    } else if ((has_start_anchor(atom) || has_end_anchor(atom)) && times.most != 1) {
        refuse(self, TD_UNSUPPORTED, start, "a repeat of ^ or $ is not supported");
    }
    take(self, "?");

    const bool may_be_empty =
        atom.of[0][0] != TD_NEVER && builder->all->facts[atom.of[0][0]].characters.least == 0;
    atom.of[0][0] =
        td_expr_repeat(builder, atom.of[0][0], may_be_empty ? 0 : times.least, times.most);
    return atom;
}

static bool ends_sequence(const parser *self)
{
    return is_done(self) || sees(self, "|") || sees(self, ")");
}

// Only the first piece may be anchored at the start, and only the last at the end.
static piece take_sequence(parser *self)
{
    td_expr_builder *builder = self->builder;
    const size_t listed = builder->listed_count;
    const piece first = ends_sequence(self) ? unanchored(TD_EMPTY) : take_repeat(self);
    piece last = unanchored(TD_EMPTY);

    if (ends_sequence(self)) {
        return first;
    }
    while (!ends_sequence(self)) {
        const size_t start = self->at;
        const bool follows_end = has_end_anchor(first) || has_end_anchor(last);

        td_expr_list(builder, last.of[0][0]);
        last = take_repeat(self);
        if (follows_end || has_start_anchor(last)) {
            refuse(self, TD_UNSUPPORTED, start, "^ and $ are supported only at the two ends");
        }
    }

    const td_expr middle = td_expr_join_sequence(builder, listed);
    piece whole;
    for (int i = 0; i < 4; i++) {
        whole.of[i / 2][i % 2] = td_expr_then(builder, first.of[i / 2][0],
                                              td_expr_then(builder, middle, last.of[0][i % 2]));
    }
    return whole;
}

static piece take_alternatives(parser *self)
{
    piece any = take_sequence(self);

    for (int count = 2; !is_done(self) && take(self, "|"); count++) {
        const piece next = take_sequence(self);

        if (count > TD_MAX_BRANCHES) {
            td_expr_fail(self->builder, TD_TOO_LARGE,
                         "it has more than %s alternatives in one group. List texts as choices",
                         td_count_text(TD_MAX_BRANCHES).text);
        }
        for (int i = 0; i < 4; i++) {
            any.of[i / 2][i % 2] =
                td_expr_either(self->builder, next.of[i / 2][i % 2], any.of[i / 2][i % 2]);
        }
    }
    return any;
}

// `padding` stands at each end that has no anchor.
static td_expr compile(parser *self, td_expr padding)
{
    td_expr_builder *builder = self->builder;
    td_expr any = TD_NEVER;

    if (self->text.size > TD_MAX_REGEX_BYTES) {
        return td_expr_fail(builder, TD_TOO_LARGE, "it has %s bytes; the limit is %s",
                            td_count_text((int64_t)self->text.size).text,
                            td_count_text(TD_MAX_REGEX_BYTES).text);
    }
    if (td_utf8_valid_prefix(self->text.data, self->text.size) < self->text.size) {
        return td_expr_fail(builder, TD_INVALID_ARGUMENT, "it is not valid UTF-8");
    }

    const piece whole = take_alternatives(self);
    if (!is_done(self)) {
        refuse(self, TD_INVALID_ARGUMENT, self->at, "a parenthesis closes no group");
    }
    for (int i = 0; i < 4; i++) {
        const td_expr rest =
            td_expr_then(builder, whole.of[i / 2][i % 2], i % 2 ? TD_EMPTY : padding);

        any = td_expr_either(builder, any, td_expr_then(builder, i / 2 ? TD_EMPTY : padding, rest));
    }
    return any;
}

td_expr td_compile_regex(td_expr_builder *builder, td_text regex)
{
    return compile(&(parser){builder, regex, .is_in_json = false}, TD_EMPTY);
}

td_expr td_compile_pattern(td_expr_builder *builder, td_text regex)
{
    parser self = {builder, regex, .is_in_json = true};
    td_characters all = {0};

    td_characters_invert(&all);
    return compile(&self, td_expr_repeat(builder, one_of_set(&self, &all), 0, TD_UNBOUNDED));
}
