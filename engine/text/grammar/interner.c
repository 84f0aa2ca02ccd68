// An open-addressed hash table over one array of words.
#include "engine/text/grammar/interner.h"

#include <string.h>
#include <xxhash.h>

#include "proto/core/alloc.h"

// The slot that holds the list, or else the empty one where it belongs.
static uint32_t *find_slot(const td_interner *interner, const void *list, size_t size)
{
    for (size_t at = XXH3_64bits(list, size);; at++) {
        uint32_t *slot = &interner->slots[at & (interner->slot_count - 1)];

        if (*slot == 0 || (td_interned_count(interner, *slot - 1) * sizeof(uint32_t) == size &&
                           memcmp(td_interned(interner, *slot - 1), list, size) == 0)) {
            return slot;
        }
    }
}

static bool grow_slots(td_interner *interner)
{
    const size_t count = TD_MAX(4 * interner->slot_count, 256);
    uint32_t *slots = TD_NEW(uint32_t, count);

    if (!slots) {
        return false;
    }
    td_free(interner->slots);
    interner->slots = slots;
    interner->slot_count = count;
    for (uint32_t id = 0; id < interner->count; id++) {
        *find_slot(interner, td_interned(interner, id),
                   td_interned_count(interner, id) * sizeof(uint32_t)) = id + 1;
    }
    return true;
}

uint32_t td_intern(td_interner *interner, const void *list, size_t size)
{
    const uint32_t id = interner->count;

    if (2 * (size_t)id >= interner->slot_count && !grow_slots(interner)) {
        return TD_NO_ID;
    }

    uint32_t *slot = find_slot(interner, list, size);
    if (*slot != 0) {
        return *slot - 1;
    }

    const uint32_t start = id > 0 ? interner->starts[id] : 0;
    const size_t end = start + size / sizeof(uint32_t);
    if (!td_reserve(&interner->words, &interner->word_capacity, end + 1, sizeof(uint32_t)) ||
        !td_reserve(&interner->starts, &interner->start_capacity, id + 2, sizeof(uint32_t))) {
        return TD_NO_ID;
    }
    memcpy(interner->words + start, list, size);
    interner->starts[id] = start;
    interner->starts[id + 1] = (uint32_t)end;
    *slot = ++interner->count;
    return id;
}

size_t td_interner_bytes(const td_interner *interner)
{
    return (interner->word_capacity + interner->start_capacity + interner->slot_count) *
           sizeof(uint32_t);
}

void td_interner_free(td_interner *interner)
{
    td_free(interner->words);
    td_free(interner->starts);
    td_free(interner->slots);
    *interner = (td_interner){0};
}
