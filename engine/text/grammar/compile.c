// Turns each kind of rule into an expression.
#include "engine/text/grammar/compile.h"

#include <string.h>

#include "engine/text/grammar/regex.h"
#include "engine/text/grammar/schema/json_syntax.h"
#include "engine/text/grammar/schema/schema.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define MAX_MARKER_BYTES 64

typedef struct {
    td_expr_builder builder;
    const td_token_table *tokens;
} compiler;

static td_expr compile_marker(compiler *self, td_text marker)
{
    const int32_t id = td_find_special_token(self->tokens, marker);

    return id == TD_NO_TOKEN ? td_expr_text(&self->builder, marker, TD_EMPTY)
                             : td_expr_token(&self->builder, id);
}

// How much of the marker a text ends with, if it ended with `matched` bytes before this one.
static size_t match_further(td_text marker, size_t matched, unsigned byte)
{
    for (size_t size = TD_MIN(matched + 1, marker.size); size > 0; size--) {
        if ((unsigned char)marker.data[size - 1] == byte &&
            memcmp(marker.data, marker.data + matched + 1 - size, size - 1) == 0) {
            return size;
        }
    }
    return 0;
}

// The text may end in any state, and each state is how much of the marker it ends with.
static td_expr compile_free(compiler *self, td_text marker)
{
    td_expr_builder *builder = &self->builder;
    const size_t count = TD_MAX(marker.size, 1);
    const td_expr special = td_expr_special(builder, td_find_special_token(self->tokens, marker));
    td_expr states[MAX_MARKER_BYTES];

    if (count > MAX_MARKER_BYTES) {
        return td_expr_fail(builder, TD_TOO_LARGE, "a marker has more than %d bytes",
                            MAX_MARKER_BYTES);
    }
    for (size_t i = 0; i < count; i++) {
        states[i] = td_expr_reference(builder);
    }
    for (size_t from = 0; from < count; from++) {
        td_byte_set steps[MAX_MARKER_BYTES + 1] = {0};
        td_expr rest = td_expr_either(builder, TD_EMPTY, td_expr_then(builder, special, states[0]));

        for (unsigned byte = 0; byte < 256; byte++) {
            td_byte_set_add(&steps[match_further(marker, from, byte)], byte);
        }
        for (size_t to = 0; to < count; to++) {
            if (memcmp(&steps[to], &(td_byte_set){0}, sizeof steps[to]) != 0) {
                const td_expr step = td_expr_bytes(builder, steps[to]);

                rest = td_expr_either(builder, td_expr_then(builder, step, states[to]), rest);
            }
        }
        td_expr_define(builder, states[from], rest);
    }
    return states[0];
}

static td_expr compile_choice(td_expr_builder *builder, const td_rule *rule)
{
    td_text *texts = TD_NEW(td_text, rule->count);

    if (!texts) {
        return td_expr_fail_memory(builder);
    }
    for (size_t i = 0; i < rule->count; i++) {
        texts[i] = rule->texts[i];
        if (td_utf8_valid_prefix(texts[i].data, texts[i].size) < texts[i].size) {
            td_expr_fail(builder, TD_INVALID_ARGUMENT, "item %zu is not valid UTF-8", i);
        }
    }

    const td_expr any = td_expr_one_of(builder, texts, rule->count);
    td_free(texts);
    return any;
}

static td_expr compile(compiler *self, const td_rule *rule);

static td_expr compile_parts(compiler *self, const td_rule *rule)
{
    td_expr_builder *builder = &self->builder;
    const size_t start = builder->listed_count;

    if (rule->kind == TD_RULE_ANY_OF && rule->count > TD_MAX_BRANCHES) {
        return td_expr_fail(builder, TD_TOO_LARGE, "there are more than %s alternatives",
                            td_count_text(TD_MAX_BRANCHES).text);
    }
    for (size_t i = 0; i < rule->count && !td_expr_failed(builder); i++) {
        td_expr_list(builder, compile(self, &rule->parts[i]));
    }
    return rule->kind == TD_RULE_ANY_OF ? td_expr_join_alternatives(builder, start)
                                        : td_expr_join_sequence(builder, start);
}

static td_expr compile_kind(compiler *self, const td_rule *rule)
{
    td_expr_builder *builder = &self->builder;

    switch (rule->kind) {
    case TD_RULE_LITERAL:
        return td_expr_text(builder, rule->text, TD_EMPTY);
    case TD_RULE_MARKER:
        return compile_marker(self, rule->text);
    case TD_RULE_FREE:
        return compile_free(self, rule->text);
    case TD_RULE_SPACE:
        return td_json_space(builder, 2);
    case TD_RULE_REPEAT:
        return td_expr_repeat(builder, compile_parts(self, rule), rule->min, rule->max);
    case TD_RULE_CHOICE:
        return compile_choice(builder, rule);
    case TD_RULE_REGEX:
        return td_compile_regex(builder, rule->text);
    case TD_RULE_SCHEMA:
        return td_compile_schema(builder, rule->text);
    default:
        return compile_parts(self, rule);
    }
}

static td_expr compile(compiler *self, const td_rule *rule)
{
    td_expr_builder *builder = &self->builder;
    const td_expr expr = compile_kind(self, rule);

    if (rule->name && !td_expr_is_possible(builder, expr)) {
        td_expr_fail(builder, TD_INVALID_ARGUMENT, "no reply could satisfy it");
        td_error_prefix(&builder->error, "%s", rule->name);
    }
    return expr;
}

td_status td_compile_rule(td_expressions *all, const td_rule *rule, const td_token_table *tokens,
                          td_error *error)
{
    compiler self = {.tokens = tokens};

    td_expr_start(&self.builder, all);
    return td_expr_finish(&self.builder, compile(&self, rule), error);
}
