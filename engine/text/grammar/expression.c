// Builds expressions, in their simplest form.
#include "engine/text/grammar/expression.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"

// In units of about one expression that is made or found again.
#define MAX_WORK (8 * (uint64_t)TD_MAX_EXPRESSIONS)

td_expr td_expr_fail(td_expr_builder *builder, td_status status, const char *format, ...)
{
    char message[sizeof builder->error.message];
    va_list arguments;

    if (!td_expr_failed(builder)) {
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        td_error_set(&builder->error, status, "%s", message);
    }
    return TD_NEVER;
}

td_expr td_expr_fail_memory(td_expr_builder *builder)
{
    if (!td_expr_failed(builder)) {
        (void)td_fail_memory(&builder->error);
    }
    return TD_NEVER;
}

bool td_expr_spend(td_expr_builder *builder, size_t work)
{
    builder->work += work;
    if (builder->work > MAX_WORK || builder->all->nodes.count > TD_MAX_EXPRESSIONS) {
        td_expr_fail(builder, TD_TOO_LARGE,
                     "it is too complex: it expands to more than %s parts. Use fewer alternatives",
                     td_count_text(TD_MAX_EXPRESSIONS).text);
    }
    return !td_expr_failed(builder);
}

static td_expr_facts facts_of(const td_expr_facts *facts, const td_expr_node *node)
{
    if (node->kind != TD_EXPR_THEN && node->kind != TD_EXPR_EITHER &&
        node->kind != TD_EXPR_REPEAT) {
        const uint32_t own = node->kind == TD_EXPR_CHARACTER;

        return (td_expr_facts){.characters = {own, own}, .most_owed = own};
    }

    const td_expr_facts first = facts[node->first];
    if (node->kind == TD_EXPR_REPEAT) {
        return (td_expr_facts){
            .characters = td_repeat_counts(first.characters, node->min, node->max),
            .most_owed = td_saturate((uint64_t)first.most_owed * TD_MAX(node->min, 1)),
        };
    }

    const td_expr_facts second = facts[node->second];
    if (node->kind == TD_EXPR_THEN) {
        return (td_expr_facts){
            .characters = td_add_counts(first.characters, second.characters),
            .most_owed = td_saturate((uint64_t)first.most_owed + second.most_owed),
        };
    }
    return (td_expr_facts){
        .characters.least = TD_MIN(first.characters.least, second.characters.least),
        .characters.most = TD_MAX(first.characters.most, second.characters.most),
        .most_owed = TD_MAX(first.most_owed, second.most_owed),
    };
}

static td_expr make(td_expr_builder *builder, td_expr_node node)
{
    td_expressions *all = builder->all;
    const size_t size = node.kind == TD_EXPR_BYTE ? sizeof node : 4 * sizeof(uint32_t);

    if (!td_expr_spend(builder, 1)) {
        return TD_NEVER;
    }

    const td_expr fresh = all->nodes.count;
    const td_expr expr = td_intern(&all->nodes, &node, size);
    if (expr == TD_NO_ID ||
        !td_reserve(&all->facts, &all->fact_capacity, all->nodes.count, sizeof *all->facts)) {
        return td_expr_fail_memory(builder);
    }
    if (expr == fresh) {
        all->facts[expr] = facts_of(all->facts, &node);
    }
    return expr;
}

// `min` lies where `second` does.
static td_expr make_of(td_expr_builder *builder, td_expr_kind kind, uint32_t first,
                       uint32_t second_or_min, uint32_t max)
{
    return make(builder, (td_expr_node){kind, first, .min = second_or_min, .max = max});
}

td_expr td_expr_bytes(td_expr_builder *builder, td_byte_set bytes)
{
    return make(builder, (td_expr_node){TD_EXPR_BYTE, 0, .bytes = bytes});
}

td_expr td_expr_byte_range(td_expr_builder *builder, unsigned first, unsigned last)
{
    td_byte_set bytes = {0};

    for (unsigned byte = first; byte <= last; byte++) {
        td_byte_set_add(&bytes, byte);
    }
    return first <= last ? td_expr_bytes(builder, bytes) : TD_NEVER;
}

td_expr td_expr_token(td_expr_builder *builder, int32_t id)
{
    return make_of(builder, TD_EXPR_TOKEN, (uint32_t)id, 0, 0);
}

td_expr td_expr_special(td_expr_builder *builder, int32_t except)
{
    return make_of(builder, TD_EXPR_SPECIAL, (uint32_t)except, 0, 0);
}

td_expr td_expr_then(td_expr_builder *builder, td_expr first, td_expr second)
{
    if (first == TD_NEVER || second == TD_EMPTY) {
        return first;
    }
    if (second == TD_NEVER || first == TD_EMPTY) {
        return second;
    }
    return make_of(builder, TD_EXPR_THEN, first, second, 0);
}

td_expr td_expr_either(td_expr_builder *builder, td_expr first, td_expr second)
{
    if (second == TD_NEVER || second == first) {
        return first;
    }
    return first == TD_NEVER ? second : make_of(builder, TD_EXPR_EITHER, first, second, 0);
}

td_expr td_expr_repeat(td_expr_builder *builder, td_expr body, uint32_t min, uint32_t max)
{
    if (min > max || (body == TD_NEVER && min > 0)) {
        return TD_NEVER;
    }
    if (max == 0 || body == TD_NEVER || body == TD_EMPTY) {
        return TD_EMPTY;
    }
    return min == 1 && max == 1 ? body : make_of(builder, TD_EXPR_REPEAT, body, min, max);
}

td_expr td_expr_character(td_expr_builder *builder, td_expr spelling)
{
    return spelling == TD_NEVER ? TD_NEVER : make_of(builder, TD_EXPR_CHARACTER, spelling, 0, 0);
}

td_expr td_expr_length(td_expr_builder *builder, td_expr body, td_counts characters)
{
    if (td_expr_failed(builder) || body == TD_NEVER) {
        return TD_NEVER;
    }

    const td_counts own = builder->all->facts[body].characters;
    if (TD_MAX(own.least, characters.least) > TD_MIN(own.most, characters.most)) {
        return TD_NEVER;
    }
    if (own.least >= characters.least && own.most <= characters.most) {
        return body;
    }
    return make_of(builder, TD_EXPR_LENGTH, body, characters.least, characters.most);
}

// ---- Texts ----

td_expr td_expr_text(td_expr_builder *builder, td_text text, td_expr rest)
{
    for (size_t i = text.size; i > 0 && rest != TD_NEVER; i--) {
        const unsigned char byte = text.data[i - 1];

        rest = td_expr_then(builder, td_expr_byte_range(builder, byte, byte), rest);
    }
    return rest;
}

td_expr td_expr_string(td_expr_builder *builder, const char *string, td_expr rest)
{
    return td_expr_text(builder, (td_text){string, strlen(string)}, rest);
}

static int compare_texts(const void *first, const void *second)
{
    const td_text *a = first;
    const td_text *b = second;
    const size_t shared = TD_MIN(a->size, b->size);
    const int order = shared > 0 ? memcmp(a->data, b->data, shared) : 0;

    return order != 0 ? order : (a->size > b->size) - (a->size < b->size);
}

void td_sort_texts(td_text *texts, size_t count)
{
    if (count > 1) {
        qsort(texts, count, sizeof *texts, compare_texts);
    }
}

// What follows the first `depth` bytes, which these sorted texts share. Each level of the recursion
// takes one more text that is longer still, so it is no deeper than the root of twice their size.
static td_expr one_of_rest(td_expr_builder *builder, const td_text *texts, size_t count,
                           size_t depth)
{
    const size_t start = builder->listed_count;

    for (size_t from = 0, to; from < count; from = to) {
        const td_text first = texts[from];
        size_t shared = depth;

        to = from + 1;
        if (first.size == depth) {
            td_expr_list(builder, TD_EMPTY);
            continue;
        }
        while (to < count && texts[to].data[depth] == first.data[depth]) {
            to++;
        }
        while (shared < first.size && first.data[shared] == texts[to - 1].data[shared]) {
            shared++;
        }

        const td_expr rest = one_of_rest(builder, texts + from, to - from, shared);
        td_expr_list(builder,
                     td_expr_text(builder, (td_text){first.data + depth, shared - depth}, rest));
    }
    return td_expr_join_alternatives(builder, start);
}

td_expr td_expr_one_of(td_expr_builder *builder, td_text *texts, size_t count)
{
    td_sort_texts(texts, count);
    return one_of_rest(builder, texts, count, 0);
}

// ---- References and lists ----

td_expr td_expr_reference(td_expr_builder *builder)
{
    td_expressions *all = builder->all;

    if (!td_reserve(&all->targets, &all->target_capacity, all->target_count + 1, sizeof(td_expr))) {
        return td_expr_fail_memory(builder);
    }
    all->targets[all->target_count] = TD_NEVER;
    return make_of(builder, TD_EXPR_REFERENCE, (uint32_t)all->target_count++, 0, 0);
}

void td_expr_define(td_expr_builder *builder, td_expr reference, td_expr target)
{
    if (!td_expr_failed(builder)) {
        builder->all->targets[td_expr_at(builder->all, reference)->first] = target;
    }
}

void td_expr_list(td_expr_builder *builder, td_expr expr)
{
    if (td_reserve(&builder->listed, &builder->listed_capacity, builder->listed_count + 1,
                   sizeof expr)) {
        builder->listed[builder->listed_count++] = expr;
    } else {
        td_expr_fail_memory(builder);
    }
}

td_expr td_expr_join_sequence(td_expr_builder *builder, size_t start)
{
    td_expr joined = TD_EMPTY;

    while (builder->listed_count > start) {
        joined = td_expr_then(builder, builder->listed[--builder->listed_count], joined);
    }
    return joined;
}

td_expr td_expr_join_alternatives(td_expr_builder *builder, size_t start)
{
    td_expr joined = TD_NEVER;

    while (builder->listed_count > start) {
        joined = td_expr_either(builder, builder->listed[--builder->listed_count], joined);
    }
    return joined;
}

// ---- The whole ----

void td_expr_start(td_expr_builder *builder, td_expressions *all)
{
    *builder = (td_expr_builder){.all = all};
    make_of(builder, TD_EXPR_NEVER, 0, 0, 0);
    make_of(builder, TD_EXPR_EMPTY, 0, 0, 0);
}

static bool is_possible(const td_expressions *all, const td_expr_node *node)
{
    const td_expr_facts *facts = all->facts;

    switch (node->kind) {
    case TD_EXPR_NEVER:
        return false;
    case TD_EXPR_THEN:
        return facts[node->first].is_possible && facts[node->second].is_possible;
    case TD_EXPR_EITHER:
        return facts[node->first].is_possible || facts[node->second].is_possible;
    case TD_EXPR_REPEAT:
        return node->min == 0 || facts[node->first].is_possible;
    case TD_EXPR_REFERENCE:
        return facts[all->targets[node->first]].is_possible;
    default:
        return true;
    }
}

// A recursion with no way out is impossible. Only a reference comes before its parts, so few passes
// settle all.
bool td_expr_is_possible(td_expr_builder *builder, td_expr expr)
{
    td_expressions *all = builder->all;
    const td_expr end = all->nodes.count;

    for (bool changed = true; changed && td_expr_spend(builder, (end - builder->settled) / 16);) {
        changed = false;
        for (td_expr own = builder->settled; own < end; own++) {
            if (!all->facts[own].is_possible && is_possible(all, td_expr_at(all, own))) {
                all->facts[own].is_possible = changed = true;
            }
        }
    }
    builder->settled = end;
    return !td_expr_failed(builder) && all->facts[expr].is_possible;
}

td_status td_expr_finish(td_expr_builder *builder, td_expr root, td_error *error)
{
    builder->all->root = root;
    td_free(builder->listed);
    if (!td_expr_is_possible(builder, root)) {
        td_expr_fail(builder, TD_INVALID_ARGUMENT, "no reply could satisfy the constraint");
        *error = builder->error;
    }
    return builder->error.status;
}

size_t td_expressions_bytes(const td_expressions *all)
{
    return td_interner_bytes(&all->nodes) + all->fact_capacity * sizeof *all->facts +
           all->target_capacity * sizeof *all->targets;
}

void td_expressions_free(td_expressions *all)
{
    td_interner_free(&all->nodes);
    td_free(all->facts);
    td_free(all->targets);
}
