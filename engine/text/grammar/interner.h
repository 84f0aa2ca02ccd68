// Numbers lists of words, from 0 up, so that equal lists have one id.
#ifndef TD_GRAMMAR_INTERNER_H
#define TD_GRAMMAR_INTERNER_H

#include "proto/core/base.h"

#define TD_NO_ID UINT32_MAX

// It starts zeroed.
typedef struct {
    uint32_t *words;
    size_t word_capacity;
    uint32_t *starts; // of each list in `words`, and then the end of the last
    size_t start_capacity;
    uint32_t *slots; // a hash table of id + 1
    size_t slot_count;
    uint32_t count;
} td_interner;

// TD_NO_ID if memory is short. `size` is in bytes, and the list is not one of the interner's own.
uint32_t td_intern(td_interner *interner, const void *list, size_t size);

size_t td_interner_bytes(const td_interner *interner);
void td_interner_free(td_interner *interner);

// The list lasts until the next td_intern.
static inline const uint32_t *td_interned(const td_interner *interner, uint32_t id)
{
    return interner->words + interner->starts[id];
}

static inline size_t td_interned_count(const td_interner *interner, uint32_t id)
{
    return interner->starts[id + 1] - interner->starts[id];
}

#endif
