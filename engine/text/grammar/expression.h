// Expressions over bytes, which every rule is compiled to: those of a regular expression, with
// counted repeats and with references, which may be recursive. Equal expressions are stored once.
#ifndef TD_GRAMMAR_EXPRESSION_H
#define TD_GRAMMAR_EXPRESSION_H

#include "engine/text/grammar/interner.h"
#include "engine/text/grammar/rule.h"
#include "proto/core/status.h"

#define TD_MAX_EXPRESSIONS 500000

// Of the alternatives that are tried side by side. Texts share their starts, and need no limit.
#define TD_MAX_BRANCHES 1000

typedef uint32_t td_expr;

enum {
    TD_NEVER, // matches nothing
    TD_EMPTY, // matches the empty text
};

typedef struct {
    uint32_t words[8];
} td_byte_set;

typedef enum {
    TD_EXPR_NEVER,
    TD_EXPR_EMPTY,
    TD_EXPR_BYTE,      // one of `bytes`
    TD_EXPR_TOKEN,     // the special token `first`
    TD_EXPR_SPECIAL,   // any special token that does not end a reply, but for `first`
    TD_EXPR_THEN,      // `first`, then `second`
    TD_EXPR_EITHER,    // `first` or `second`
    TD_EXPR_REPEAT,    // `first`, from `min` to `max` times
    TD_EXPR_REFERENCE, // targets[first]
    TD_EXPR_CHARACTER, // `first`, which counts as one character
    TD_EXPR_LENGTH,    // `first`, with from `min` to `max` characters. These do not nest
} td_expr_kind;

typedef struct {
    td_expr_kind kind;
    uint32_t first;
    union {
        td_expr second;
        struct {
            uint32_t min;
            uint32_t max;
        };
        td_byte_set bytes;
    };
} td_expr_node; // only as much of it is stored as its kind uses

// A range of counts, whose `most` may be TD_UNBOUNDED.
typedef struct {
    uint32_t least;
    uint32_t most;
} td_counts;

typedef struct {
    td_counts characters;
    uint32_t most_owed; // a bound on the characters that any start of it can still require
    bool is_possible;   // it matches some text. Known for all once they are finished
} td_expr_facts;

typedef struct {
    td_interner nodes;
    td_expr_facts *facts;
    size_t fact_capacity;
    td_expr *targets;
    size_t target_count;
    size_t target_capacity;
    td_expr root;
} td_expressions;

static inline const td_expr_node *td_expr_at(const td_expressions *all, td_expr expr)
{
    return (const td_expr_node *)td_interned(&all->nodes, expr);
}

size_t td_expressions_bytes(const td_expressions *all);
void td_expressions_free(td_expressions *all);

static inline void td_byte_set_add(td_byte_set *set, unsigned byte)
{
    set->words[byte / 32] |= 1u << byte % 32;
}

static inline bool td_byte_set_has(const td_byte_set *set, unsigned byte)
{
    return set->words[byte / 32] >> byte % 32 & 1;
}

static inline uint32_t td_saturate(uint64_t count)
{
    return (uint32_t)TD_MIN(count, TD_UNBOUNDED);
}

static inline td_counts td_add_counts(td_counts a, td_counts b)
{
    return (td_counts){td_saturate((uint64_t)a.least + b.least),
                       td_saturate((uint64_t)a.most + b.most)};
}

static inline td_counts td_repeat_counts(td_counts each, uint32_t min, uint32_t max)
{
    return (td_counts){td_saturate((uint64_t)each.least * min),
                       td_saturate((uint64_t)each.most * max)};
}

// ---- Building ----

// It keeps its first error, and from then on every expression is TD_NEVER. So a caller builds a
// whole one, and checks once.
typedef struct {
    td_expressions *all;
    td_error error;
    uint64_t work;
    td_expr settled; // it is known of those below whether they are possible
    td_expr *listed;
    size_t listed_count;
    size_t listed_capacity;
} td_expr_builder;

// `all` is zeroed. Free it even after a failure.
void td_expr_start(td_expr_builder *builder, td_expressions *all);
td_status td_expr_finish(td_expr_builder *builder, td_expr root, td_error *error);

// Whether it matches some text. Every reference so far must be defined.
bool td_expr_is_possible(td_expr_builder *builder, td_expr expr);

__attribute__((format(printf, 3, 4))) td_expr
td_expr_fail(td_expr_builder *builder, td_status status, const char *format, ...);
td_expr td_expr_fail_memory(td_expr_builder *builder);

static inline bool td_expr_failed(const td_expr_builder *builder)
{
    return builder->error.status != TD_OK;
}

// Counts work against the limit for one grammar. Returns false once the builder has failed.
bool td_expr_spend(td_expr_builder *builder, size_t work);

td_expr td_expr_bytes(td_expr_builder *builder, td_byte_set bytes);
td_expr td_expr_byte_range(td_expr_builder *builder, unsigned first, unsigned last);
td_expr td_expr_token(td_expr_builder *builder, int32_t id);
td_expr td_expr_special(td_expr_builder *builder, int32_t except);
td_expr td_expr_then(td_expr_builder *builder, td_expr first, td_expr second);
td_expr td_expr_either(td_expr_builder *builder, td_expr first, td_expr second);
td_expr td_expr_repeat(td_expr_builder *builder, td_expr body, uint32_t min, uint32_t max);
td_expr td_expr_character(td_expr_builder *builder, td_expr spelling);
td_expr td_expr_length(td_expr_builder *builder, td_expr body, td_counts characters);

// A text, and then `rest`.
td_expr td_expr_text(td_expr_builder *builder, td_text text, td_expr rest);
td_expr td_expr_string(td_expr_builder *builder, const char *string, td_expr rest);

// One of the texts, which it sorts. They share what they begin with.
td_expr td_expr_one_of(td_expr_builder *builder, td_text *texts, size_t count);
void td_sort_texts(td_text *texts, size_t count);

// An expression that can be used before it is defined.
td_expr td_expr_reference(td_expr_builder *builder);
void td_expr_define(td_expr_builder *builder, td_expr reference, td_expr target);

// Lists expressions, to join those since `start`, a former `listed_count`. Lists may nest.
void td_expr_list(td_expr_builder *builder, td_expr expr);
td_expr td_expr_join_sequence(td_expr_builder *builder, size_t start);
td_expr td_expr_join_alternatives(td_expr_builder *builder, size_t start);

#endif
