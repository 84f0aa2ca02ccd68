// A hash table from names to items. An item begins with a td_named, and the table allocates it.
#ifndef TD_TENSOR_NAME_TABLE_H
#define TD_TENSOR_NAME_TABLE_H

#include "proto/core/base.h"

typedef struct td_named {
    struct td_named *next;
    uint64_t hash;
    td_text name; // the table's own copy, which also ends with NUL
} td_named;

// Zeroed, it is empty. A secret `salt` keeps a client from choosing names that collide.
typedef struct {
    td_named **buckets;
    size_t bucket_count;
    size_t count;
    uint64_t salt;
} td_names;

void *td_names_find(const td_names *names, td_text name);

// The name must be new. Returns a zeroed item that never moves, or NULL if memory is short.
void *td_names_add(td_names *names, td_text name, size_t item_size);

// Frees the item.
void td_names_remove(td_names *names, void *item);

// `visit` may not add or remove items.
void td_names_each(const td_names *names, void (*visit)(void *item, void *context), void *context);

// Frees every item, after passing it to `release` if there is one. The table can be used again.
void td_names_clear(td_names *names, void (*release)(void *item, void *context), void *context);

// For "%.*s" in a message.
#define TD_NAME_TEXT(text) (int)TD_MIN((text).size, 255), (text).data ? (text).data : ""

#endif
