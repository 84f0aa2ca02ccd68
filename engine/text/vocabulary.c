// The table of pieces, and a hash table over it.
#include "engine/text/vocabulary.h"

#include <string.h>

#include "engine/text/hash.h"
#include "proto/core/alloc.h"

struct td_piece {
    uint32_t start : 31;
    uint32_t is_special : 1;
    uint32_t size : 30;
    uint32_t is_defined : 1;
    uint32_t is_added : 1;
};

#define MOST_BYTES ((size_t)1 << 30)

struct td_piece_slot {
    uint64_t key;
    uint32_t size; // 0 in a free slot
    int32_t id;
};

// ---- By id ----

td_text td_pieces_at(const td_pieces *pieces, int32_t id)
{
    if (id < 0 || (size_t)id >= pieces->count || !pieces->items[id].is_defined) {
        return (td_text){0};
    }
    return (td_text){pieces->bytes + pieces->items[id].start, pieces->items[id].size};
}

bool td_pieces_is_added(const td_pieces *pieces, int32_t id)
{
    return pieces->items[id].is_added;
}

void td_pieces_mark_special(td_pieces *pieces, int32_t id)
{
    pieces->items[id].is_special = true;
}

bool td_pieces_is_special(const td_pieces *pieces, int32_t id)
{
    return td_pieces_at(pieces, id).data && pieces->items[id].is_special;
}

td_status td_pieces_define(td_pieces *pieces, int64_t id, td_text text, bool is_added,
                           td_error *error)
{
    if (id < 0 || id > TD_MAX_TOKEN_ID) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its id is not a whole number from 0 to %s",
                       td_count_text(TD_MAX_TOKEN_ID).text);
    }
    if (td_pieces_at(pieces, (int32_t)id).data) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its id, %d, belongs to another token too",
                       (int)id);
    }
    const size_t count = TD_MAX(pieces->count, (size_t)id + 1);
    const size_t end = pieces->byte_count + text.size;
    if (end >= MOST_BYTES || !td_reserve(&pieces->bytes, &pieces->byte_capacity, end + 1, 1) ||
        !td_reserve(&pieces->items, &pieces->capacity, count, sizeof(struct td_piece))) {
        return td_fail_memory(error);
    }
    while (pieces->count < count) {
        pieces->items[pieces->count++] = (struct td_piece){0};
    }
    memcpy(pieces->bytes + pieces->byte_count, text.data, text.size);
    pieces->items[id] = (struct td_piece){.start = (uint32_t)pieces->byte_count,
                                          .size = (uint32_t)text.size,
                                          .is_defined = true,
                                          .is_added = is_added};
    pieces->byte_count = end;
    return TD_OK;
}

void td_pieces_free(td_pieces *pieces)
{
    td_free(pieces->items);
    td_free(pieces->bytes);
}

// ---- By bytes ----

// Up to 8 bytes are their own key, so that most lookups touch only the slot. More are hashed.
static inline uint64_t key_of(td_text bytes)
{
    const uint8_t *data = (const uint8_t *)bytes.data;
    const size_t size = bytes.size;

    if (size < 4) {
        return (uint64_t)data[0] << 16 | (uint64_t)data[size / 2] << 8 | data[size - 1];
    }
    uint32_t last;
    uint64_t key = 0;
    for (size_t at = 0; at == 0 || at + 4 < size; at += 4) {
        uint32_t part;
        memcpy(&part, data + at, sizeof part);
        key = key * TD_HASH_FACTOR + part;
    }
    memcpy(&last, data + size - 4, sizeof last);
    return (key << 32 | key >> 32) ^ last;
}

// The slot that holds these bytes, or else the free one where they belong.
static inline struct td_piece_slot *find_slot(const td_vocabulary *vocabulary, td_text bytes,
                                              uint64_t key)
{
    for (size_t i = td_hash_index(key + bytes.size);; i++) {
        struct td_piece_slot *slot = &vocabulary->slots[i & vocabulary->slot_mask];
        if (slot->size == 0) {
            return slot;
        }
        if (slot->key == key && slot->size == bytes.size &&
            (bytes.size <= sizeof key ||
             memcmp(vocabulary->spellings.bytes + vocabulary->spellings.items[slot->id].start,
                    bytes.data, bytes.size) == 0)) {
            return slot;
        }
    }
}

int32_t td_vocabulary_find(const td_vocabulary *vocabulary, td_text bytes)
{
    const struct td_piece_slot *slot = find_slot(vocabulary, bytes, key_of(bytes));
    return slot->size > 0 ? slot->id : TD_NO_TOKEN;
}

td_status td_vocabulary_reserve(td_vocabulary *vocabulary, size_t count, td_error *error)
{
    const size_t slot_count = td_hash_slots(count);

    vocabulary->slot_mask = slot_count - 1;
    vocabulary->slots = TD_NEW(struct td_piece_slot, slot_count);
    return vocabulary->slots ? TD_OK : td_fail_memory(error);
}

td_status td_vocabulary_add(td_vocabulary *vocabulary, int64_t id, td_text spelling,
                            td_error *error)
{
    TD_TRY(td_pieces_define(&vocabulary->spellings, id, spelling, false, error));
    if (spelling.size == 0) {
        vocabulary->count++;
        return TD_OK;
    }
    const uint64_t key = key_of(spelling);
    struct td_piece_slot *slot = find_slot(vocabulary, spelling, key);

    vocabulary->count += slot->size == 0;
    *slot = (struct td_piece_slot){key, (uint32_t)spelling.size, (int32_t)id};
    return TD_OK;
}

void td_vocabulary_free(td_vocabulary *vocabulary)
{
    td_pieces_free(&vocabulary->spellings);
    td_free(vocabulary->slots);
}
