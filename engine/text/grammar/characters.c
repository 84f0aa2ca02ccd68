// UTF-8 and JSON's \u escapes both write a character as digits, of six bits or of four. So one
// recursion spells a set in either.
#include "engine/text/grammar/characters.h"

#include <stdlib.h>

#include "proto/core/alloc.h"

#define FIRST_SURROGATE 0xD800
#define LAST_SURROGATE 0xDFFF
#define FIRST_ASTRAL 0x10000

void td_characters_add(td_characters *set, uint32_t first, uint32_t last)
{
    if (set->count > 0 && set->ranges[set->count - 1].last + 1 == first) {
        set->ranges[set->count - 1].last = last;
    } else if (td_reserve(&set->ranges, &set->capacity, set->count + 1, sizeof *set->ranges)) {
        set->ranges[set->count++] = (td_character_range){first, last};
    } else {
        set->failed = true;
    }
}

static int compare_ranges(const void *a, const void *b)
{
    return (int)((const td_character_range *)a)->first -
           (int)((const td_character_range *)b)->first;
}

// It leaves the ranges in order, and apart.
void td_characters_invert(td_characters *set)
{
    td_characters inverse = {.failed = set->failed};
    uint32_t next = 0;

    if (set->count > 1) {
        qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    }
    for (size_t i = 0; i < set->count; i++) {
        if (set->ranges[i].first > next) {
            td_characters_add(&inverse, next, set->ranges[i].first - 1);
        }
        next = TD_MAX(next, set->ranges[i].last + 1);
    }
    if (next <= TD_LAST_CHARACTER) {
        td_characters_add(&inverse, next, TD_LAST_CHARACTER);
    }
    td_free(set->ranges);
    *set = inverse;
}

void td_characters_merge(td_characters *into, td_characters *set)
{
    for (size_t i = 0; i < set->count; i++) {
        td_characters_add(into, set->ranges[i].first, set->ranges[i].last);
    }
    into->failed |= set->failed;
    td_free(set->ranges);
}

static void remove_ranges(td_characters *set, const td_character_range *ranges, size_t count)
{
    td_characters_invert(set);
    for (size_t i = 0; i < count; i++) {
        td_characters_add(set, ranges[i].first, ranges[i].last);
    }
    td_characters_invert(set);
}

typedef enum {
    HAS_NONE,
    HAS_SOME,
    HAS_ALL,
} coverage;

// Of a set whose ranges are in order, and apart.
static coverage cover(const td_characters *set, uint32_t first, uint32_t last)
{
    size_t low = 0;

    for (size_t high = set->count; low < high;) {
        const size_t middle = (low + high) / 2;

        if (set->ranges[middle].last < first) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    if (first > last || low == set->count || set->ranges[low].first > last) {
        return HAS_NONE;
    }
    return set->ranges[low].first <= first && set->ranges[low].last >= last ? HAS_ALL : HAS_SOME;
}

// ---- Spelling ----

// A digit of so many bits is the byte `prefix` plus its value, or else a hexadecimal one.
typedef struct {
    int bits;
    unsigned prefix;
    bool is_hexadecimal;
} digit_form;

static const digit_form continuation = {.bits = 6, .prefix = 0x80};
static const digit_form hexadecimal = {.bits = 4, .is_hexadecimal = true};

typedef struct {
    td_expr_builder *builder;
    const td_characters *set;
    uint32_t least;  // lower characters are spelled another way
    digit_form form; // of all digits but the first
} speller;

static void add_digit(td_byte_set *bytes, digit_form form, unsigned value)
{
    if (form.is_hexadecimal) {
        td_byte_set_add(bytes, (unsigned)"0123456789abcdef"[value]);
        td_byte_set_add(bytes, (unsigned)"0123456789ABCDEF"[value]);
    } else {
        td_byte_set_add(bytes, form.prefix + value);
    }
}

static td_expr any_digits(td_expr_builder *builder, digit_form form, int count)
{
    td_byte_set bytes = {0};
    td_expr digits = TD_EMPTY;

    for (unsigned value = 0; count > 0 && value < 1u << form.bits; value++) {
        add_digit(&bytes, form, value);
    }
    for (int i = 0; i < count; i++) {
        digits = td_expr_then(builder, td_expr_bytes(builder, bytes), digits);
    }
    return digits;
}

// The set's characters that are `base` plus a digit of the form `lead` and `rest` digits more.
// Values of the digit that have the same continuation share a branch.
static td_expr spell(const speller *self, uint32_t base, digit_form lead, int rest)
{
    td_expr_builder *builder = self->builder;
    const size_t start = builder->listed_count;
    const uint32_t size = 1u << rest * self->form.bits;
    td_expr whole = TD_NEVER;
    td_expr tails[64];
    td_byte_set leads[64];
    size_t count = 0;

    if (cover(self->set, TD_MAX(base, self->least), base + (size << lead.bits) - 1) == HAS_NONE ||
        !td_expr_spend(builder, 1u << lead.bits >> 3)) {
        return TD_NEVER;
    }
    for (unsigned value = 0; value < 1u << lead.bits; value++) {
        const uint32_t first = base + value * size;
        const coverage covered = cover(self->set, TD_MAX(first, self->least), first + size - 1);
        const bool is_whole = rest == 0 || (covered == HAS_ALL && first >= self->least);
        size_t branch = 0;

        if (covered == HAS_NONE) {
            continue;
        }
        whole = is_whole && whole == TD_NEVER ? any_digits(builder, self->form, rest) : whole;

        const td_expr tail = is_whole ? whole : spell(self, first, self->form, rest - 1);
        while (branch < count && tails[branch] != tail) {
            branch++;
        }
        if (branch == count) {
            tails[count] = tail;
            leads[count++] = (td_byte_set){0};
        }
        add_digit(&leads[branch], lead, value);
    }
    for (size_t i = 0; i < count; i++) {
        td_expr_list(builder, td_expr_then(builder, td_expr_bytes(builder, leads[i]), tails[i]));
    }
    return td_expr_join_alternatives(builder, start);
}

static const td_character_range surrogates = {FIRST_SURROGATE, LAST_SURROGATE};

td_expr td_spell_in_utf8(td_expr_builder *builder, td_characters *set)
{
    static const struct {
        uint32_t least;
        digit_form lead;
    } lengths[] = {
        {0, {.bits = 7}},
        {0x80, {.bits = 5, .prefix = 0xC0}},
        {0x800, {.bits = 4, .prefix = 0xE0}},
        {FIRST_ASTRAL, {.bits = 3, .prefix = 0xF0}},
    };
    const size_t start = builder->listed_count;

    td_expr_spend(builder, set->count);
    remove_ranges(set, &surrogates, 1);
    for (int rest = 0; rest < (int)TD_COUNT(lengths); rest++) {
        const speller self = {builder, set, lengths[rest].least, continuation};

        td_expr_list(builder, spell(&self, 0, lengths[rest].lead, rest));
    }
    if (set->failed) {
        td_expr_fail_memory(builder);
    }
    td_free(set->ranges);
    return td_expr_join_alternatives(builder, start);
}

static td_expr hexadecimal_escape(td_expr_builder *builder, const td_characters *set)
{
    const speller self = {builder, set, 0, hexadecimal};

    return td_expr_string(builder, "u", spell(&self, 0, hexadecimal, 3));
}

static td_expr surrogate_pair(td_expr_builder *builder)
{
    td_character_range halves[] = {{FIRST_SURROGATE, 0xDBFF}, {0xDC00, LAST_SURROGATE}};
    const td_expr high = hexadecimal_escape(builder, &(td_characters){halves, .count = 1});
    const td_expr low = hexadecimal_escape(builder, &(td_characters){halves + 1, .count = 1});

    return td_expr_then(builder, high, td_expr_string(builder, "\\", low));
}

// What may follow a backslash. A character past U+FFFF has an escape only if the set has them all.
static td_expr escapes(td_expr_builder *builder, const td_characters *set)
{
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    static const char letters[] = "\"\\/bfnrt";
    const size_t start = builder->listed_count;
    td_byte_set short_ones = {0};
    bool has_short = false;

    for (size_t i = 0; letters[i]; i++) {
        if (cover(set, (uint32_t)meanings[i], (uint32_t)meanings[i]) == HAS_ALL) {
            td_byte_set_add(&short_ones, (unsigned)letters[i]);
            has_short = true;
        }
    }
    td_expr_list(builder, has_short ? td_expr_bytes(builder, short_ones) : TD_NEVER);
    td_expr_list(builder, hexadecimal_escape(builder, set));
    if (cover(set, FIRST_ASTRAL, TD_LAST_CHARACTER) == HAS_ALL) {
        td_expr_list(builder, surrogate_pair(builder));
    }
    return td_expr_join_alternatives(builder, start);
}

// No writer escapes printable ASCII that needs no escape, so a model is not offered that either.
td_expr td_spell_in_json(td_expr_builder *builder, td_characters *set)
{
    static const td_character_range unwritable[] = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
    static const td_character_range unescaped[] = {
        {' ', '!'}, {'#', '.'}, {'0', '['}, {']', '~'}, {FIRST_SURROGATE, LAST_SURROGATE}};
    td_characters escaped = {.failed = set->failed};

    for (size_t i = 0; i < set->count; i++) {
        td_characters_add(&escaped, set->ranges[i].first, set->ranges[i].last);
    }
    remove_ranges(&escaped, unescaped, TD_COUNT(unescaped));
    remove_ranges(set, unwritable, TD_COUNT(unwritable));
    set->failed |= escaped.failed;

    const td_expr escape = td_expr_string(builder, "\\", escapes(builder, &escaped));
    td_free(escaped.ranges);
    return td_expr_either(builder, td_spell_in_utf8(builder, set), escape);
}
