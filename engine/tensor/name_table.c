// A chained hash table that grows and shrinks with its count.
#include "engine/tensor/name_table.h"

#include <string.h>

#include "engine/text/hash.h"
#include "proto/core/alloc.h"

#define MIN_BUCKETS 16

static uint64_t hash_of(const td_names *names, td_text name)
{
    uint64_t hash = names->salt + name.size;

    for (size_t i = 0; i < name.size; i++) {
        hash = (hash ^ (uint8_t)name.data[i]) * TD_HASH_FACTOR;
        hash ^= hash >> 32;
    }
    return hash;
}

static td_named **bucket_of(const td_names *names, uint64_t hash)
{
    return &names->buckets[hash & (names->bucket_count - 1)];
}

static void link_item(td_names *names, td_named *item)
{
    td_named **bucket = bucket_of(names, item->hash);

    item->next = *bucket;
    *bucket = item;
}

// If memory is short, the table stays as it is.
static void rehash(td_names *names, size_t bucket_count)
{
    const td_names old = *names;
    td_named **buckets = TD_NEW(td_named *, bucket_count);

    if (!buckets) {
        return;
    }
    names->buckets = buckets;
    names->bucket_count = bucket_count;
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (td_named *item = old.buckets[i], *next; item; item = next) {
            next = item->next;
            link_item(names, item);
        }
    }
    td_free(old.buckets);
}

void *td_names_find(const td_names *names, td_text name)
{
    if (names->count == 0) {
        return NULL;
    }
    const uint64_t hash = hash_of(names, name);

    for (td_named *item = *bucket_of(names, hash); item; item = item->next) {
        if (item->hash == hash && item->name.size == name.size &&
            (name.size == 0 || memcmp(item->name.data, name.data, name.size) == 0)) {
            return item;
        }
    }
    return NULL;
}

void *td_names_add(td_names *names, td_text name, size_t item_size)
{
    if (names->count >= names->bucket_count) {
        rehash(names, TD_MAX(2 * names->bucket_count, MIN_BUCKETS));
    }
    td_named *item = names->buckets ? td_alloc(1, item_size + name.size + 1) : NULL;
    if (!item) {
        return NULL;
    }
    char *copy = (char *)item + item_size;

    if (name.size > 0) {
        memcpy(copy, name.data, name.size);
    }
    item->name = (td_text){copy, name.size};
    item->hash = hash_of(names, name);
    link_item(names, item);
    names->count++;
    return item;
}

void td_names_remove(td_names *names, void *item)
{
    td_named *named = item;
    td_named **place = bucket_of(names, named->hash);

    while (*place != named) {
        place = &(*place)->next;
    }
    *place = named->next;
    td_free(named);
    if (--names->count < names->bucket_count / 8 && names->bucket_count > MIN_BUCKETS) {
        rehash(names, names->bucket_count / 2);
    }
}

void td_names_each(const td_names *names, void (*visit)(void *item, void *context), void *context)
{
    for (size_t i = 0; i < names->bucket_count; i++) {
        for (td_named *item = names->buckets[i]; item; item = item->next) {
            visit(item, context);
        }
    }
}

void td_names_clear(td_names *names, void (*release)(void *item, void *context), void *context)
{
    for (size_t i = 0; i < names->bucket_count; i++) {
        for (td_named *item = names->buckets[i], *next; item; item = next) {
            next = item->next;
            if (release) {
                release(item, context);
            }
            td_free(item);
        }
    }
    td_free(names->buckets);
    *names = (td_names){.salt = names->salt};
}
