// The spellings of a vocabulary as a trie, to find all tokens that a text starts with.
#ifndef TD_TEXT_SUBWORD_TRIE_H
#define TD_TEXT_SUBWORD_TRIE_H

#include "engine/text/vocabulary.h"

#define TD_TRIE_ROOT 1
#define TD_MAX_TRIE_DEPTH 1024 // bytes. It bounds the work for each byte of a text

// A double array: a node's child for a byte is at its base plus that byte.
typedef struct {
    uint32_t base;
    uint32_t parent; // 0 in a free place
    int32_t id;      // of the token that ends here, or TD_NO_TOKEN
} td_trie_node;

typedef struct {
    td_trie_node *nodes;
    size_t count;
    size_t capacity;
    size_t depth; // the size of the longest spelling
} td_trie;

// Fills a zeroed trie with the tokens that td_vocabulary_find finds. Free it even after a failure.
td_status td_trie_build(td_trie *trie, const td_vocabulary *vocabulary, td_error *error);
void td_trie_free(td_trie *trie);

// Returns 0 if there is no such child.
static inline uint32_t td_trie_child(const td_trie *trie, uint32_t node, char byte)
{
    const uint32_t child = trie->nodes[node].base + (uint8_t)byte;

    return trie->nodes[child].parent == node ? child : 0;
}

#endif
