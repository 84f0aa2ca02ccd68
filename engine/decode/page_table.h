// The KV pages that one sequence holds, in the order of its positions.
#ifndef TD_DECODE_PAGE_TABLE_H
#define TD_DECODE_PAGE_TABLE_H

#include "engine/decode/kv_pool.h"

// The caller fills the first part, and zeroes the rest.
typedef struct {
    td_kv_view *view;
    int32_t *pages; // room for a full context
    td_prefix_scope scope;
    const int32_t *tokens;

    int count;
    int shared;      // leading pages whose contents the prefix cache has been told of
    uint64_t prefix; // the serial number of those
} td_page_table;

// Gives an empty table the pages for `positions`, or returns false and leaves it empty. As many as
// it can of the first `reusable` positions come from the prefix cache, and count as `shared`.
bool td_page_table_fill(td_page_table *table, int positions, int reusable);

// Takes one more page, or returns false if none is available.
bool td_page_table_grow(td_page_table *table);

// Enters the full pages within the first `positions` in the prefix cache.
void td_page_table_share(td_page_table *table, int positions);

void td_page_table_clear(td_page_table *table);

#endif
