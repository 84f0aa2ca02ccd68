// A hash table with a bucket for each page.
#include "engine/decode/prefix_cache.h"

#include <string.h>
#include <xxhash.h>

#include "kernels/step/sampling.h"
#include "proto/core/alloc.h"

td_status td_prefix_cache_init(td_prefix_cache *cache, int pages, td_error *error)
{
    *cache = (td_prefix_cache){TD_NEW(td_prefix *, pages), (size_t)pages, TD_EMPTY_PREFIX};
    return cache->buckets ? TD_OK : td_fail_memory(error);
}

void td_prefix_cache_destroy(td_prefix_cache *cache)
{
    td_free(cache->buckets);
}

// Only a first page needs its scope. The serial number before any other stands for that too.
static td_prefix_key shortened(td_prefix_key key)
{
    if (key.previous != TD_EMPTY_PREFIX) {
        key.scope = (td_prefix_scope){0};
    }
    key.scope.salt.data = key.scope.salt.size > 0 ? key.scope.salt.data : "";
    key.scope.steering.data = key.scope.steering.size > 0 ? key.scope.steering.data : "";
    return key;
}

static uint64_t hash_of(td_prefix_key key)
{
    uint64_t hash = td_mix(key.scope.identity) + key.previous;

    hash = XXH3_64bits_withSeed(key.scope.salt.data, key.scope.salt.size, hash);
    hash = XXH3_64bits_withSeed(key.scope.steering.data, key.scope.steering.size, hash);
    return XXH3_64bits_withSeed(key.tokens, TD_PAGE_POSITIONS * sizeof *key.tokens, hash);
}

static bool have_same_bytes(td_text a, td_text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static bool are_equal(td_prefix_key a, td_prefix_key b)
{
    return a.previous == b.previous && a.scope.identity == b.scope.identity &&
           have_same_bytes(a.scope.salt, b.scope.salt) &&
           a.scope.steered_layer == b.scope.steered_layer &&
           have_same_bytes(a.scope.steering, b.scope.steering) &&
           memcmp(a.tokens, b.tokens, TD_PAGE_POSITIONS * sizeof *a.tokens) == 0;
}

// The link in its bucket that points to the prefix with this key, or else ends the bucket.
static td_prefix **link_to(const td_prefix_cache *cache, td_prefix_key key)
{
    td_prefix **link = &cache->buckets[hash_of(key) % cache->bucket_count];

    while (*link && !are_equal((*link)->key, key)) {
        link = &(*link)->next_in_bucket;
    }
    return link;
}

const td_prefix *td_prefix_find(const td_prefix_cache *cache, td_prefix_key key)
{
    return *link_to(cache, shortened(key));
}

td_prefix *td_prefix_add(td_prefix_cache *cache, td_prefix_key key, int32_t page)
{
    key = shortened(key);

    const td_text salt = key.scope.salt;
    const td_text steering = key.scope.steering;
    td_prefix *prefix = td_alloc(1, sizeof *prefix + salt.size + steering.size);
    if (prefix) {
        prefix->serial = ++cache->last_serial;
        prefix->page = page;
        prefix->key = key;
        prefix->key.tokens = memcpy(prefix->tokens, key.tokens, sizeof prefix->tokens);
        prefix->key.scope.salt.data = memcpy(prefix->scope_bytes, salt.data, salt.size);
        prefix->key.scope.steering.data =
            memcpy(prefix->scope_bytes + salt.size, steering.data, steering.size);
        *link_to(cache, key) = prefix;
    }
    return prefix;
}

void td_prefix_remove(td_prefix_cache *cache, td_prefix *prefix)
{
    *link_to(cache, prefix->key) = prefix->next_in_bucket;
    td_free(prefix);
}
