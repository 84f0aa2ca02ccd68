// Finds a full KV page of one model by its tokens and all those before them.
//
// A prefix is known by its last page's tokens and the serial number of the prefix before that page.
// Keys are compared exactly and serial numbers are never used again, so a hit is never wrong,
// whichever pages have been evicted.
#ifndef TD_DECODE_PREFIX_CACHE_H
#define TD_DECODE_PREFIX_CACHE_H

#include "kernels/step/batch.h"
#include "proto/core/status.h"

// The serial number of what comes before a first page.
#define TD_EMPTY_PREFIX 0

// Who may find a prefix: only sequences whose scopes are equal.
typedef struct {
    uint64_t identity;
    td_text salt;
    td_text steering; // the bytes of the vector that the sequence is steered with, if any
    int steered_layer;
} td_prefix_scope;

typedef struct {
    td_prefix_scope scope;
    uint64_t previous;
    const int32_t *tokens; // [TD_PAGE_POSITIONS]
} td_prefix_key;

typedef struct td_prefix {
    uint64_t serial;
    int32_t page;

    // The cache's own.
    struct td_prefix *next_in_bucket;
    td_prefix_key key; // points to what follows
    int32_t tokens[TD_PAGE_POSITIONS];
    char scope_bytes[]; // the salt, and then the steering
} td_prefix;

typedef struct {
    td_prefix **buckets;
    size_t bucket_count;
    uint64_t last_serial;
} td_prefix_cache;

// Remove every prefix before destroying it. Destroy it even if this fails.
td_status td_prefix_cache_init(td_prefix_cache *cache, int pages, td_error *error);
void td_prefix_cache_destroy(td_prefix_cache *cache);

// NULL if there is none.
const td_prefix *td_prefix_find(const td_prefix_cache *cache, td_prefix_key key);

// The key must be new, and is copied. NULL if memory is short.
td_prefix *td_prefix_add(td_prefix_cache *cache, td_prefix_key key, int32_t page);
void td_prefix_remove(td_prefix_cache *cache, td_prefix *prefix);

#endif
