// Takes a sequence's pages from the pool and from the prefix cache, and gives them back.
#include "engine/decode/page_table.h"

static td_prefix_key next_key(const td_page_table *table)
{
    return (td_prefix_key){table->scope, table->prefix,
                           table->tokens + (size_t)table->shared * TD_PAGE_POSITIONS};
}

bool td_page_table_fill(td_page_table *table, int positions, int reusable)
{
    for (; table->shared < reusable / TD_PAGE_POSITIONS; table->shared++) {
        const td_prefix *hit = td_prefix_find(&table->view->prefixes, next_key(table));

        if (!hit) {
            break;
        }
        td_kv_hold(table->view, hit->page);
        table->pages[table->count++] = hit->page;
        table->prefix = hit->serial;
    }
    if (table->view->available < td_pages_for(positions) - table->count) {
        td_page_table_clear(table);
        return false;
    }
    while (table->count < td_pages_for(positions)) {
        td_page_table_grow(table);
    }
    return true;
}

bool td_page_table_grow(td_page_table *table)
{
    if (table->view->available == 0) {
        return false;
    }
    table->pages[table->count++] = td_kv_take(table->view);
    return true;
}

void td_page_table_share(td_page_table *table, int positions)
{
    for (; table->shared < positions / TD_PAGE_POSITIONS; table->shared++) {
        const td_prefix *prefix =
            td_kv_share(table->view, table->pages[table->shared], next_key(table));

        if (!prefix) {
            break;
        }
        table->prefix = prefix->serial;
    }
}

// Last to first, so that a page is evicted after those that follow it.
void td_page_table_clear(td_page_table *table)
{
    while (table->count > 0) {
        td_kv_release(table->view, table->pages[--table->count]);
    }
    table->shared = 0;
    table->prefix = TD_EMPTY_PREFIX;
}
