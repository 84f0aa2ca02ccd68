// The table of merges, and merging. A long word finds its lowest rank through a tree of minima, so
// that its time grows as n log n, with about 12 bytes of memory for each byte.
#include "engine/text/bpe/merges.h"

#include "engine/text/hash.h"
#include "proto/core/alloc.h"

enum {
    NO_MERGE = INT32_MAX, // as a rank
    FAN = 16,             // each node of the tree is the minimum of this many below it
    MOST_LEVELS = 7,      // for TD_MAX_WORD_BYTES
    LEAST_CAPACITY = 64,
};

// ---- The table ----

struct td_merge {
    int32_t left;
    int32_t right;
    int32_t precedence; // NO_MERGE less the rank, and so 0 in a free slot
};

// The slot that holds this pair, or else the free one where it belongs.
static inline struct td_merge *merge_slot(const td_merges *merges, int32_t left, int32_t right)
{
    const uint64_t pair = (uint64_t)left << 32 | (uint32_t)right;

    for (size_t i = td_hash_index(pair);; i++) {
        struct td_merge *slot = &merges->slots[i & merges->slot_mask];
        if (slot->precedence == 0 || (slot->left == left && slot->right == right)) {
            return slot;
        }
    }
}

static inline int32_t rank_of(const td_merges *merges, int32_t left, int32_t right)
{
    return NO_MERGE - merge_slot(merges, left, right)->precedence;
}

td_status td_merges_reserve(td_merges *merges, size_t count, td_error *error)
{
    const size_t slot_count = td_hash_slots(count);

    merges->slot_mask = slot_count - 1;
    merges->slots = TD_NEW(struct td_merge, slot_count);
    merges->merged = TD_NEW(int32_t, count);
    return merges->slots && merges->merged ? TD_OK : td_fail_memory(error);
}

void td_merges_add(td_merges *merges, int32_t rank, int32_t left, int32_t right, int32_t merged)
{
    *merge_slot(merges, left, right) = (struct td_merge){left, right, NO_MERGE - rank};
    merges->merged[rank] = merged;
}

void td_merges_free(td_merges *merges)
{
    td_free(merges->slots);
    td_free(merges->merged);
}

// ---- Symbols ----

// How many ranks a word needs, with the tree above them. Each level is padded to whole nodes.
static uint64_t rank_count(uint64_t size)
{
    return size + size / (FAN - 1) + (uint64_t)MOST_LEVELS * (FAN + 1);
}

uint64_t td_symbols_memory_bound(uint64_t size)
{
    const uint64_t capacity = TD_MAX(TD_MIN(size, TD_MAX_WORD_BYTES), LEAST_CAPACITY);

    return (2 * capacity + rank_count(capacity)) * sizeof(int32_t);
}

td_status td_symbols_reserve(td_symbols *symbols, size_t size, td_error *error)
{
    if (size <= symbols->capacity) {
        return TD_OK;
    }
    if (size > TD_MAX_WORD_BYTES) {
        return td_fail(error, TD_TOO_LARGE,
                       "the text has a word of %s bytes, and the limit is %s. Break it up",
                       td_count_text((int64_t)size).text, td_count_text(TD_MAX_WORD_BYTES).text);
    }
    const size_t capacity = TD_MAX(size, LEAST_CAPACITY);
    td_free(symbols->ids);
    *symbols = (td_symbols){.ids = td_resize(NULL, td_symbols_memory_bound(capacity), 1)};
    if (!symbols->ids) {
        return td_fail_memory(error);
    }
    symbols->sizes = symbols->ids + capacity;
    symbols->ranks = symbols->sizes + capacity;
    symbols->capacity = capacity;
    return TD_OK;
}

void td_symbols_free(void *symbols)
{
    td_free(((td_symbols *)symbols)->ids);
}

// ---- The tree of ranks ----

typedef struct {
    int32_t *levels[MOST_LEVELS]; // the ranks themselves are the first
    int top;
    size_t top_count; // at most FAN
} rank_tree;

static inline int32_t minimum(const int32_t *ranks, size_t count)
{
    int32_t lowest = NO_MERGE;

    for (size_t i = 0; i < count; i++) {
        lowest = TD_MIN(lowest, ranks[i]);
    }
    return lowest;
}

static void build_tree(rank_tree *tree, int32_t *ranks, size_t count)
{
    tree->levels[0] = ranks;
    for (tree->top = 0; count > FAN; tree->top++) {
        int32_t *below = tree->levels[tree->top];

        while (count % FAN != 0) {
            below[count++] = NO_MERGE;
        }
        int32_t *above = tree->levels[tree->top + 1] = below + count;
        count /= FAN;
        for (size_t i = 0; i < count; i++) {
            above[i] = minimum(below + i * FAN, FAN);
        }
    }
    tree->top_count = count;
}

static inline void set_rank(rank_tree *tree, size_t at, int32_t rank)
{
    tree->levels[0][at] = rank;
    for (int level = 0; level < tree->top; level++) {
        at /= FAN;

        const int32_t lowest = minimum(tree->levels[level] + at * FAN, FAN);
        if (tree->levels[level + 1][at] == lowest) {
            break;
        }
        tree->levels[level + 1][at] = lowest;
    }
}

// The first position that has the lowest rank.
static inline size_t find_rank(const rank_tree *tree, int32_t lowest)
{
    size_t at = 0;

    for (int level = tree->top; level >= 0; level--) {
        at *= FAN;
        while (tree->levels[level][at] != lowest) {
            at++;
        }
    }
    return at;
}

// ---- Merging ----

td_status td_merge_symbols(td_symbols *symbols, size_t size, const td_merges *merges,
                           const td_encoder *encoder)
{
    const int32_t *ids = symbols->ids;
    const int32_t *sizes = symbols->sizes;
    rank_tree tree;

    for (size_t at = 0; at < size;) {
        const size_t next = at + (size_t)sizes[at];

        symbols->ranks[at] = next < size ? rank_of(merges, ids[at], ids[next]) : NO_MERGE;
        while (++at < next) {
            symbols->ranks[at] = NO_MERGE;
        }
    }
    build_tree(&tree, symbols->ranks, size);

    for (int32_t rank; (rank = minimum(tree.levels[tree.top], tree.top_count)) != NO_MERGE;) {
        const size_t start = find_rank(&tree, rank);
        const size_t middle = start + (size_t)sizes[start];
        const size_t end = middle + (size_t)sizes[middle];
        const int32_t id = merges->merged[rank];

        if (tree.top > 0) {
            TD_TRY(td_encoder_check_cancelled(encoder));
        }
        td_symbols_set(symbols, start, end, id);
        set_rank(&tree, middle, NO_MERGE);
        set_rank(&tree, start, end < size ? rank_of(merges, id, ids[end]) : NO_MERGE);
        if (start > 0) {
            const size_t previous = start - (size_t)sizes[start - 1];
            set_rank(&tree, previous, rank_of(merges, ids[previous], id));
        }
    }
    return TD_OK;
}
