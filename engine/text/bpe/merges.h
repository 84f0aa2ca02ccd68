// The merges of byte-pair encoding. Once they are added, any number of threads may use them.
#ifndef TD_TEXT_BPE_MERGES_H
#define TD_TEXT_BPE_MERGES_H

#include "engine/text/encoding.h"

// The most bytes that are merged at once. It bounds the memory that one call can ask for.
#define TD_MAX_WORD_BYTES (16 << 20)

typedef struct {
    struct td_merge *slots; // a hash table
    size_t slot_mask;
    int32_t *merged; // by rank, the id that a merge gives
} td_merges;

// Gives zeroed merges room for the ranks below `count`. Free them even after a failure.
td_status td_merges_reserve(td_merges *merges, size_t count, td_error *error);
void td_merges_add(td_merges *merges, int32_t rank, int32_t left, int32_t right, int32_t merged);
void td_merges_free(td_merges *merges);

// The symbols of one word, each at the position of its first byte. It starts zeroed.
typedef struct {
    int32_t *ids;
    int32_t *sizes; // in bytes. A symbol's size is at its last byte too
    int32_t *ranks; // of the merge with the next symbol; then a tree of their minima
    size_t capacity;
} td_symbols;

// Makes room for a word of `size` bytes, and loses what was there.
td_status td_symbols_reserve(td_symbols *symbols, size_t size, td_error *error);
void td_symbols_free(void *symbols);
uint64_t td_symbols_memory_bound(uint64_t size);

static inline void td_symbols_set(td_symbols *symbols, size_t start, size_t end, int32_t id)
{
    symbols->ids[start] = id;
    symbols->sizes[start] = symbols->sizes[end - 1] = (int32_t)(end - start);
}

// Merges the symbols that fill `size` bytes: the lowest rank first, and among equals the leftmost.
td_status td_merge_symbols(td_symbols *symbols, size_t size, const td_merges *merges,
                           const td_encoder *encoder);

#endif
