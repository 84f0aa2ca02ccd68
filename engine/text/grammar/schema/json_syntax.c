// White space, strings and fixed values.
#include "engine/text/grammar/schema/json_syntax.h"

#include "engine/text/grammar/characters.h"
#include "engine/text/grammar/schema/json_numbers.h"
#include "proto/core/alloc.h"
#include "proto/core/json_string.h"
#include "proto/core/utf8.h"

td_expr td_json_space(td_expr_builder *builder, uint32_t breaks)
{
    td_byte_set blanks = {0};

    td_byte_set_add(&blanks, ' ');
    td_byte_set_add(&blanks, '\t');

    const td_expr lines =
        td_expr_repeat(builder, td_expr_string(builder, "\n", TD_EMPTY), 1, breaks);
    const td_expr indent =
        td_expr_repeat(builder, td_expr_bytes(builder, blanks), 0, TD_MAX_INDENT);
    const td_expr some = td_expr_either(builder, td_expr_string(builder, " ", TD_EMPTY),
                                        td_expr_then(builder, lines, indent));
    return td_expr_either(builder, TD_EMPTY, some);
}

void td_json_syntax_start(td_json_syntax *json, td_expr_builder *builder)
{
    td_characters all = {0};

    td_characters_invert(&all);
    *json = (td_json_syntax){builder, .space = td_json_space(builder, 1)};
    json->comma = td_expr_string(builder, ",", json->space);
    json->colon = td_expr_string(builder, ":", json->space);
    json->character = td_spell_in_json(builder, &all);
}

td_expr td_json_quoted(const td_json_syntax *json, td_expr inside)
{
    const td_expr quote = td_expr_string(json->builder, "\"", TD_EMPTY);

    return td_expr_then(json->builder, quote, td_expr_then(json->builder, inside, quote));
}

td_expr td_json_container(const td_json_syntax *json, const char *brackets, td_expr content,
                          bool may_be_empty)
{
    td_expr_builder *builder = json->builder;
    const td_expr close = td_expr_string(builder, brackets + 1, TD_EMPTY);
    const td_expr filled =
        td_expr_then(builder, content, td_expr_then(builder, json->space, close));
    const td_expr rest = td_expr_either(builder, may_be_empty ? close : TD_NEVER, filled);

    return td_expr_text(builder, (td_text){brackets, 1}, td_expr_then(builder, json->space, rest));
}

// ---- Fixed values ----

// Without so many quotes at each end.
static td_expr spell_string(td_expr_builder *builder, td_text text, size_t trimmed, td_expr rest)
{
    td_buffer out = {0};

    td_write_minimal_string(&out, text);
    rest = out.failed
               ? td_expr_fail_memory(builder)
               : td_expr_text(builder, (td_text){out.data + trimmed, out.size - 2 * trimmed}, rest);
    td_buffer_free(&out);
    return rest;
}

td_expr td_json_string(const td_json_syntax *json, td_text text)
{
    return spell_string(json->builder, text, 0, TD_EMPTY);
}

static td_expr spell_container(const td_json_syntax *json, const json_t *value)
{
    td_expr_builder *builder = json->builder;
    const size_t start = builder->listed_count;

    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);

        td_expr_list(builder, i > 0 ? json->comma : TD_EMPTY);
        td_expr_list(builder, td_json_one_of(json, &item, 1));
    }
    TD_EACH_MEMBER (member, value) {
        const json_t *item = json_object_iter_value(member);

        td_expr_list(builder, builder->listed_count > start ? json->comma : TD_EMPTY);
        td_expr_list(builder, spell_string(builder, td_member_key(member), 0, json->colon));
        td_expr_list(builder, td_json_one_of(json, &item, 1));
    }

    const td_expr content = td_expr_join_sequence(builder, start);
    return td_json_container(json, json_is_array(value) ? "[]" : "{}",
                             content == TD_EMPTY ? TD_NEVER : content, content == TD_EMPTY);
}

static void write_scalar(td_buffer *out, const json_t *value)
{
    if (json_is_string(value)) {
        td_write_minimal_string(out, td_json_text_of(value));
    } else if (json_is_number(value)) {
        td_write_json_number(out, value);
    } else {
        td_write(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
    }
}

td_expr td_json_one_of(const td_json_syntax *json, const json_t *const *values, size_t count)
{
    td_expr_builder *builder = json->builder;
    const size_t start = builder->listed_count;
    td_text *scalars = TD_NEW(td_text, count);
    td_buffer out = {0};
    size_t scalar_count = 0;

    for (size_t i = 0; scalars && i < count; i++) {
        const size_t before = out.size;

        if (json_is_array(values[i]) || json_is_object(values[i])) {
            td_expr_list(builder, spell_container(json, values[i]));
        } else {
            write_scalar(&out, values[i]);
            scalars[scalar_count++].size = out.size - before;
        }
    }
    if (!scalars || out.failed) {
        td_expr_fail_memory(builder);
    } else {
        for (size_t i = 0, at = 0; i < scalar_count; at += scalars[i++].size) {
            scalars[i].data = out.data + at;
        }
        td_expr_list(builder, td_expr_one_of(builder, scalars, scalar_count));
    }
    td_buffer_free(&out);
    td_free(scalars);
    return td_expr_join_alternatives(builder, start);
}

// ---- Other keys ----

// Frees the set. Most are of one letter, and come again and again.
static td_expr spell_all_but(td_json_syntax *json, td_characters *set)
{
    const bool is_usual = set->count == 1 && set->ranges[0].first == set->ranges[0].last &&
                          set->ranges[0].first < TD_COUNT(json->other_than) && !set->failed;
    td_expr fresh = TD_NEVER;
    td_expr *known = is_usual ? &json->other_than[set->ranges[0].first] : &fresh;

    if (*known == TD_NEVER) {
        td_characters_invert(set);
        *known = td_spell_in_json(json->builder, set);
    } else {
        td_free(set->ranges);
    }
    return *known;
}

// The rest of a string that has so far been the first `depth` bytes of these sorted keys.
static td_expr other_rest(td_json_syntax *json, const td_text *keys, size_t count, size_t depth)
{
    td_expr_builder *builder = json->builder;
    const size_t start = builder->listed_count;
    const bool is_key = count > 0 && keys[0].size == depth;
    td_characters taken = {0};

    td_expr_list(builder, is_key ? TD_NEVER : TD_EMPTY);
    for (size_t from = is_key, to; from < count && !td_expr_failed(builder); from = to) {
        td_text next = {keys[from].data + depth, 0};

        td_utf8_next(next.data, keys[from].size - depth, &next.size);
        for (to = from + 1; to < count && keys[to].size >= depth + next.size &&
                            memcmp(keys[to].data + depth, next.data, next.size) == 0;) {
            to++;
        }

        const uint32_t character = td_utf8_code_point(next.data, next.size);
        const td_expr rest = other_rest(json, keys + from, to - from, depth + next.size);
        td_characters_add(&taken, character, character);
        td_expr_list(builder, spell_string(builder, next, 1, rest));
    }

    const td_expr anything = td_expr_repeat(builder, json->character, 0, TD_UNBOUNDED);
    td_expr_list(builder, td_expr_then(builder,
                                       taken.count > 0 || taken.failed ? spell_all_but(json, &taken)
                                                                       : json->character,
                                       anything));
    return td_expr_join_alternatives(builder, start);
}

td_expr td_json_other_key(td_json_syntax *json, const json_t *object)
{
    td_text *keys = TD_NEW(td_text, json_object_size(object));
    size_t count = 0;

    if (!keys) {
        return td_expr_fail_memory(json->builder);
    }
    TD_EACH_MEMBER (member, object) {
        keys[count++] = td_member_key(member);
    }
    td_sort_texts(keys, count);

    const td_expr inside = other_rest(json, keys, count, 0);
    td_free(keys);
    return td_json_quoted(json, inside);
}
