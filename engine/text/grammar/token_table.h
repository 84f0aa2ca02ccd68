// A vocabulary, arranged for making masks.
//
// Most masks that allow many tokens are those inside a string, which takes nearly any text. So the
// plain tokens, which are whole characters that JSON need not escape, have their masks ready, and
// only the few others need be tried.
#ifndef TD_GRAMMAR_TOKEN_TABLE_H
#define TD_GRAMMAR_TOKEN_TABLE_H

#include "engine/text/tokenizer.h"

// A longer token is never sampled under a constraint.
#define TD_MAX_TRIE_DEPTH 255

// A token of more characters is not plain.
#define TD_MAX_PLAIN_CHARACTERS 32

// A trie's nodes lie in the order of a depth-first walk.
typedef struct {
    uint32_t after; // the first node that is not below this one
    int32_t token;  // that ends here, or else the table's `no_token`
    uint8_t byte;
    uint8_t depth; // the number of bytes before it
} td_trie_node;

typedef struct {
    td_trie_node *nodes;
    uint32_t count;
} td_trie;

typedef struct {
    const td_tokenizer *tokenizer;
    int32_t no_token; // the first id past the vocabulary. A mask has a bit for it, to be ignored
    size_t mask_words;
    uint32_t depth; // of the tries

    // Neither has the special tokens, nor those that end a reply.
    td_trie all;
    td_trie unusual; // those that are not plain

    uint32_t *plain;   // masks, for each most number of characters from 0 on
    uint32_t *special; // a mask, without the tokens that end a reply
} td_token_table;

// Of the first `count` ids. The table is zeroed. Free it even after a failure.
td_status td_token_table_build(td_token_table *table, const td_tokenizer *tokenizer, int32_t count,
                               td_tokens ends, td_error *error);
void td_token_table_free(td_token_table *table);

// The token of the mask `special` that has this text, or TD_NO_TOKEN.
int32_t td_find_special_token(const td_token_table *table, td_text text);

static inline bool td_is_plain_byte(unsigned byte)
{
    return byte >= ' ' && byte != '"' && byte != '\\';
}

static inline void td_mask_add(uint32_t *mask, int32_t id)
{
    mask[(uint32_t)id / 32] |= 1u << (uint32_t)id % 32;
}

static inline void td_mask_remove(uint32_t *mask, int32_t id)
{
    mask[(uint32_t)id / 32] &= ~(1u << (uint32_t)id % 32);
}

static inline bool td_mask_has(const uint32_t *mask, int32_t id)
{
    return mask[(uint32_t)id / 32] >> (uint32_t)id % 32 & 1;
}

#endif
