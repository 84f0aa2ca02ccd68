// Sorts the spellings, and then places each node's children in the first gap that fits them.
#include "engine/text/subword/trie.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"

enum {
    FAN_OUT = 256,
    SEARCHED = 1024, // places at the end of the array. Gaps before them are given up
};

typedef struct {
    uint64_t head; // its first bytes, which decide most comparisons
    const uint8_t *data;
    uint32_t size;
    int32_t id;
} key;

// A node, and the keys that lead through it and have not been placed.
typedef struct {
    uint32_t node;
    const key *first;
    const key *end;
} branch;

typedef struct {
    td_trie *trie;
    size_t first_free;
    td_error *error;
} builder;

static int by_bytes(const void *left, const void *right)
{
    const key *a = left;
    const key *b = right;

    if (a->head != b->head) {
        return a->head < b->head ? -1 : 1;
    }
    const int order = memcmp(a->data, b->data, TD_MIN(a->size, b->size));
    return order != 0 ? order : (int)a->size - (int)b->size;
}

// Any base below `count - FAN_OUT` can be used without a check.
static td_status extend(builder *self, size_t count)
{
    td_trie *trie = self->trie;

    if (count > UINT32_MAX ||
        !td_reserve(&trie->nodes, &trie->capacity, count, sizeof *trie->nodes)) {
        return td_fail_memory(self->error);
    }
    while (trie->count < count) {
        trie->nodes[trie->count++] = (td_trie_node){.id = TD_NO_TOKEN};
    }
    return TD_OK;
}

static bool fits(const td_trie *trie, size_t base, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (base + bytes[i] < trie->count && trie->nodes[base + bytes[i]].parent != 0) {
            return false;
        }
    }
    return true;
}

// Gives a node its token and its children. The branch then has only the keys that go on.
static td_status place(builder *self, branch *at, size_t depth)
{
    td_trie *trie = self->trie;
    uint8_t bytes[FAN_OUT];
    size_t count = 0;

    if (at->first < at->end && at->first->size == depth) {
        trie->nodes[at->node].id = at->first++->id;
    }
    for (const key *next = at->first; next < at->end; next++) {
        if (count == 0 || bytes[count - 1] != next->data[depth]) {
            bytes[count++] = next->data[depth];
        }
    }
    if (count == 0) {
        return TD_OK;
    }
    self->first_free = TD_MAX(self->first_free, trie->count - TD_MIN(trie->count, SEARCHED));
    while (self->first_free < trie->count && trie->nodes[self->first_free].parent != 0) {
        self->first_free++;
    }
    size_t base = self->first_free - bytes[0];
    while (!fits(trie, base, bytes, count)) {
        base++;
    }
    TD_TRY(extend(self, base + FAN_OUT));
    trie->nodes[at->node].base = (uint32_t)base;
    for (size_t i = 0; i < count; i++) {
        trie->nodes[base + bytes[i]].parent = at->node;
    }
    return TD_OK;
}

// Depth first, so that the nodes of one word lie close together.
static td_status place_all(builder *self, const key *keys, size_t count)
{
    branch path[TD_MAX_TRIE_DEPTH + 1] = {{TD_TRIE_ROOT, keys, keys + count}};
    size_t depth = 0;

    TD_TRY(extend(self, FAN_OUT));
    TD_TRY(place(self, path, 0));
    while (depth > 0 || path[0].first < path[0].end) {
        branch *parent = &path[depth];

        if (parent->first == parent->end) {
            depth--;
            continue;
        }
        const key *first = parent->first;
        const uint8_t byte = first->data[depth];

        while (parent->first < parent->end && parent->first->data[depth] == byte) {
            parent->first++;
        }
        path[++depth] = (branch){self->trie->nodes[parent->node].base + byte, first, parent->first};
        TD_TRY(place(self, &path[depth], depth));
    }
    return TD_OK;
}

static td_status build(td_trie *trie, key *keys, const td_vocabulary *vocabulary, td_error *error)
{
    builder self = {.trie = trie, .first_free = FAN_OUT, .error = error};
    size_t count = 0;

    for (int32_t id = 0; (size_t)id < vocabulary->spellings.count; id++) {
        const td_text spelling = td_pieces_at(&vocabulary->spellings, id);
        key next = {0, (const uint8_t *)spelling.data, (uint32_t)spelling.size, id};

        if (spelling.size > TD_MAX_TRIE_DEPTH) {
            return td_fail(error, TD_UNSUPPORTED, "its token %d has more than %s bytes", id,
                           td_count_text(TD_MAX_TRIE_DEPTH).text);
        }
        for (size_t i = 0; i < sizeof next.head; i++) {
            next.head = next.head << 8 | (i < next.size ? next.data[i] : 0);
        }
        if (spelling.size > 0 && td_vocabulary_find(vocabulary, spelling) == id) {
            keys[count++] = next;
            trie->depth = TD_MAX(trie->depth, spelling.size);
        }
    }
    qsort(keys, count, sizeof *keys, by_bytes);
    return place_all(&self, keys, count);
}

td_status td_trie_build(td_trie *trie, const td_vocabulary *vocabulary, td_error *error)
{
    key *keys = td_alloc_raw(vocabulary->count, sizeof *keys);
    const td_status status = keys ? build(trie, keys, vocabulary, error) : td_fail_memory(error);

    td_free(keys);
    return status;
}

void td_trie_free(td_trie *trie)
{
    td_free(trie->nodes);
}
