// Sets of Unicode characters, and the bytes that spell one of them.
#ifndef TD_GRAMMAR_CHARACTERS_H
#define TD_GRAMMAR_CHARACTERS_H

#include "engine/text/grammar/expression.h"

#define TD_LAST_CHARACTER 0x10FFFF

typedef struct {
    uint32_t first;
    uint32_t last;
} td_character_range;

// It starts zeroed. When memory runs out it sets `failed`, which spelling it reports.
typedef struct {
    td_character_range *ranges; // in any order
    size_t count;
    size_t capacity;
    bool failed;
} td_characters;

void td_characters_add(td_characters *set, uint32_t first, uint32_t last);
void td_characters_invert(td_characters *set);

// These three free `set`.
void td_characters_merge(td_characters *into, td_characters *set);
td_expr td_spell_in_utf8(td_expr_builder *builder, td_characters *set);
td_expr td_spell_in_json(td_expr_builder *builder, td_characters *set); // inside a string

#endif
