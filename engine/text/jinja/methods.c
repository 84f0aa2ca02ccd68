// The methods of strings, lists and dicts.
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/format.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"
#include "engine/text/unicode.h"

static jinja_value strip(jinja_run *run, const jinja_call *call)
{
    return jinja_strip(run, call->self, call->given[0], call->variant);
}

static jinja_value split(jinja_run *run, const jinja_call *call)
{
    return jinja_split(run, call->self, call->given[0], jinja_integer_or(run, call->given[1], -1),
                       call->variant == JINJA_END);
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call)
{
    return jinja_split_lines(run, call->self, jinja_is_true(call->given[0]));
}

static jinja_value partition(jinja_run *run, const jinja_call *call)
{
    const bool from_end = call->variant == JINJA_END;
    const jinja_value self = call->self;
    const jinja_value separator = jinja_need_string(run, call->given[0]);
    const jinja_value sides = jinja_split(run, self, separator, 1, from_end);
    const size_t start = sides.count == 1 && from_end ? 0 : sides.items[0].count;
    const size_t end = start + (sides.count == 1 ? 0 : separator.count);
    jinja_value parts = jinja_new_list(run, 3);

    jinja_append(run, &parts, jinja_substring(self, 0, start));
    jinja_append(run, &parts, jinja_substring(self, start, end));
    jinja_append(run, &parts, jinja_substring(self, end, self.count));
    parts.kind = JINJA_TUPLE;
    return parts;
}

static jinja_value replace(jinja_run *run, const jinja_call *call)
{
    return jinja_replace(run, call->self, jinja_need_string(run, call->given[0]),
                         jinja_need_string(run, call->given[1]),
                         jinja_integer_or(run, call->given[2], -1));
}

static jinja_value change_case(jinja_run *run, const jinja_call *call)
{
    return jinja_change_case(run, call->self, call->variant);
}

// The part of the string that a method's second and third arguments select. False if they cross.
static bool select_part(jinja_run *run, const jinja_call *call, jinja_value *part)
{
    const int64_t first = jinja_integer_or(run, call->given[1], 0);
    const size_t start = jinja_offset_of(run, call->self, first);
    const size_t end =
        jinja_offset_of(run, call->self, jinja_integer_or(run, call->given[2], INT64_MAX));

    *part = jinja_substring(call->self, start, TD_MAX(start, end));
    return start <= end && (first <= 0 || jinja_offset_of(run, call->self, first - 1) < start);
}

static bool has_affix(jinja_run *run, jinja_value string, jinja_value affix, jinja_ends end)
{
    const size_t size = jinja_need_string(run, affix).count;
    const size_t start = end == JINJA_START ? 0 : string.count - size;

    jinja_spend(run, 1);
    return size <= string.count &&
           jinja_equal(run, jinja_substring(string, start, start + size), affix);
}

static jinja_value starts_or_ends_with(jinja_run *run, const jinja_call *call)
{
    const bool has_several = call->given[0].kind == JINJA_TUPLE;
    const jinja_value *affixes = has_several ? call->given[0].items : call->given;
    jinja_value part;
    const bool has_part = select_part(run, call, &part);

    for (size_t i = 0; i < (has_several ? call->given[0].count : 1); i++) {
        if (has_affix(run, part, affixes[i], call->variant) && has_part) {
            return jinja_boolean(true);
        }
    }
    return jinja_boolean(false);
}

static jinja_value remove_affix(jinja_run *run, const jinja_call *call)
{
    const jinja_value self = call->self;
    const jinja_value affix = call->given[0];
    const size_t size = has_affix(run, self, affix, call->variant) ? affix.count : 0;

    return call->variant == JINJA_START ? jinja_substring(self, size, self.count)
                                        : jinja_substring(self, 0, self.count - size);
}

static jinja_value find(jinja_run *run, const jinja_call *call)
{
    const jinja_value wanted = jinja_need_string(run, call->given[0]);
    jinja_value part;
    const ptrdiff_t at = select_part(run, call, &part)
                             ? jinja_search(run, part, wanted, call->variant == JINJA_END)
                             : -1;

    if (at < 0) {
        return jinja_integer(-1);
    }
    const jinja_value before = jinja_substring(call->self, 0, part.bytes + at - call->self.bytes);
    return jinja_integer((int64_t)jinja_length(run, before));
}

static jinja_value find_or_fail(jinja_run *run, const jinja_call *call)
{
    const jinja_value index = find(run, call);

    if (index.integer < 0) {
        jinja_fail(run, "the string has no '%.*s'", JINJA_SHOWN(jinja_text(call->given[0])));
    }
    return index;
}

static jinja_value count_parts(jinja_run *run, const jinja_call *call)
{
    const jinja_value wanted = jinja_need_string(run, call->given[0]);
    jinja_value part;

    if (!select_part(run, call, &part)) {
        return jinja_integer(0);
    }
    return jinja_integer(wanted.count == 0 ? (int64_t)jinja_length(run, part) + 1
                                           : jinja_split(run, part, wanted, -1, false).count - 1);
}

static jinja_value join(jinja_run *run, const jinja_call *call)
{
    const jinja_value parts = jinja_items(run, call->given[0]);
    const size_t start = run->size;

    for (size_t i = 0; i < parts.count; i++) {
        jinja_write(run, i > 0 ? call->self : jinja_word(""));
        jinja_write(run, jinja_need_string(run, parts.items[i]));
    }
    return jinja_capture(run, start);
}

static jinja_value format(jinja_run *run, const jinja_call *call)
{
    return jinja_format_braces(run, call->self, call->rest.values, call->rest.named);
}

enum {
    SPACE = 1,
    DIGIT = 2,
    NUMERAL = 4,
    LOWER = 8,
    UPPER = 16,
    TITLE = 32,
    OTHER_LETTER = 64,
    OTHER = 128,
    CASED = LOWER | UPPER | TITLE,
    LETTER = CASED | OTHER_LETTER,
};

static int classes_in(jinja_run *run, jinja_value string)
{
    int classes = 0;

    jinja_spend(run, string.count);
    for (size_t at = 0; at < string.count; at += td_character_at(string.bytes + at).size) {
        const uint32_t code = td_character_at(string.bytes + at).code;
        const char *category = td_category(code);
        const char kind = category[1];

        if (category[0] == 'L') {
            classes |= kind == 'l'   ? LOWER
                       : kind == 'u' ? UPPER
                       : kind == 't' ? TITLE
                                     : OTHER_LETTER;
        } else if (category[0] == 'N') {
            classes |= kind == 'd' ? DIGIT : NUMERAL;
        } else {
            classes |= jinja_is_space(code) ? SPACE : OTHER;
        }
    }
    return classes;
}

static jinja_value consists_of(jinja_run *run, const jinja_call *call)
{
    const int classes = classes_in(run, call->self);

    return jinja_boolean(classes && !(classes & ~call->variant));
}

static jinja_value is_in_case(jinja_run *run, const jinja_call *call)
{
    return jinja_boolean((classes_in(run, call->self) & CASED) == call->variant);
}

const jinja_builtin jinja_string_methods[] = {
    {"strip", strip, {"chars"}, .variant = JINJA_BOTH_ENDS},
    {"lstrip", strip, {"chars"}, .variant = JINJA_START},
    {"rstrip", strip, {"chars"}, .variant = JINJA_END},
    {"split", split, {"sep", "maxsplit"}, .variant = JINJA_START},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = JINJA_END},
    {"splitlines", split_lines, .parameters = {"keepends"}},
    {"partition", partition, {"sep"}, 1, .variant = JINJA_START},
    {"rpartition", partition, {"sep"}, 1, .variant = JINJA_END},
    {"startswith", starts_or_ends_with, {"prefix", "start", "end"}, 1, .variant = JINJA_START},
    {"endswith", starts_or_ends_with, {"suffix", "start", "end"}, 1, .variant = JINJA_END},
    {"removeprefix", remove_affix, {"prefix"}, 1, .variant = JINJA_START},
    {"removesuffix", remove_affix, {"suffix"}, 1, .variant = JINJA_END},
    {"replace", replace, {"old", "new", "count"}, .required = 2},
    {"find", find, {"sub", "start", "end"}, 1, .variant = JINJA_START},
    {"rfind", find, {"sub", "start", "end"}, 1, .variant = JINJA_END},
    {"index", find_or_fail, {"sub", "start", "end"}, 1, .variant = JINJA_START},
    {"rindex", find_or_fail, {"sub", "start", "end"}, 1, .variant = JINJA_END},
    {"count", count_parts, {"sub", "start", "end"}, .required = 1},
    {"join", join, {"iterable"}, .required = 1},
    {"format", format, .takes_rest = true},
    {"lower", change_case, .variant = JINJA_LOWER},
    {"upper", change_case, .variant = JINJA_UPPER},
    {"capitalize", change_case, .variant = JINJA_CAPITALIZED},
    {"title", change_case, .variant = JINJA_TITLE},
    {"isspace", consists_of, .variant = SPACE},
    {"isdigit", consists_of, .variant = DIGIT},
    {"isalpha", consists_of, .variant = LETTER},
    {"isalnum", consists_of, .variant = LETTER | DIGIT | NUMERAL},
    {"islower", is_in_case, .variant = LOWER},
    {"isupper", is_in_case, .variant = UPPER},
    {0},
};

static jinja_value index_of_item(jinja_run *run, const jinja_call *call)
{
    for (size_t i = 0; i < call->self.count; i++) {
        if (jinja_equal(run, call->self.items[i], call->given[0])) {
            return jinja_integer((int64_t)i);
        }
    }
    jinja_fail(run, "the list has no such item");
}

static jinja_value count_items(jinja_run *run, const jinja_call *call)
{
    int64_t count = 0;

    for (size_t i = 0; i < call->self.count; i++) {
        count += jinja_equal(run, call->self.items[i], call->given[0]);
    }
    return jinja_integer(count);
}

static jinja_value copy(jinja_run *run, const jinja_call *call)
{
    (void)run;
    return call->self;
}

const jinja_builtin jinja_list_methods[] = {
    {"index", index_of_item, {"value"}, .required = 1},
    {"count", count_items, {"value"}, .required = 1},
    {"copy", .function = copy},
    {0},
};

static jinja_value get(jinja_run *run, const jinja_call *call)
{
    const jinja_value *found = jinja_find(run, call->self, call->given[0]);

    return found ? *found : jinja_or(call->given[1], JINJA_VALUE(NONE));
}

enum {
    KEYS,
    VALUES,
    PAIRS,
};

static jinja_value view(jinja_run *run, const jinja_call *call)
{
    jinja_value items = jinja_pairs(run, call->self);

    for (size_t i = 0; i < items.count && call->variant != PAIRS; i++) {
        items.items[i] = items.items[i].items[call->variant];
    }
    items.kind = JINJA_VIEW;
    return items;
}

const jinja_builtin jinja_dict_methods[] = {
    {"get", get, {"key", "default"}, .required = 1},
    {"keys", view, .variant = KEYS},
    {"values", view, .variant = VALUES},
    {"items", view, .variant = PAIRS},
    {"copy", .function = copy},
    {.name = "fromkeys"},
    {0},
};
