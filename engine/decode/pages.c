// Counts the holders of KV pages, and finds pages by their tokens.
#include "engine/decode/pages.h"

#include "kernels/step/sampling.h"
#include "proto/core/alloc.h"

td_status td_pages_init(td_page_pool *pool, int count, td_error *error)
{
    *pool = (td_page_pool){
        .pages = TD_NEW(td_page, count),
        .count = count,
        .unheld_count = count,
        .buckets = TD_NEW(int32_t, count),
    };
    td_list_init(&pool->blank);
    td_list_init(&pool->cached);
    if (!pool->pages || !pool->buckets) {
        return td_fail_memory(error);
    }

    // Blank pages are a stack, so that memory which is never needed is never touched.
    for (int i = count - 1; i >= 0; i--) {
        pool->buckets[i] = TD_NO_PAGE;
        td_list_append(&pool->blank, &pool->pages[i].unheld);
    }
    return TD_OK;
}

void td_pages_destroy(td_page_pool *pool)
{
    td_free(pool->pages);
    td_free(pool->buckets);
}

static td_prefix_scope scope_of(const td_page *page)
{
    return (td_prefix_scope){page->identity, {page->salt, page->salt_size}};
}

static bool is_same_scope(td_prefix_scope a, td_prefix_scope b)
{
    return a.identity == b.identity && a.salt.size == b.salt.size &&
           (a.salt.size == 0 || memcmp(a.salt.data, b.salt.data, a.salt.size) == 0);
}

// The link in its bucket that names the page with these contents, or else ends the bucket.
static int32_t *link_to(const td_page_pool *pool, td_prefix_scope scope, int32_t previous,
                        const int32_t *tokens)
{
    uint64_t hash = td_mix(scope.identity) + (uint64_t)previous;

    for (size_t i = 0; previous == TD_NO_PAGE && i < scope.salt.size; i++) {
        hash = td_mix(hash + (unsigned char)scope.salt.data[i]);
    }
    for (int i = 0; i < TD_PAGE_POSITIONS; i++) {
        hash = td_mix(hash + (uint32_t)tokens[i]);
    }

    int32_t *link = &pool->buckets[hash % (uint64_t)pool->count];
    while (*link != TD_NO_PAGE) {
        td_page *page = &pool->pages[*link];

        if (page->previous == previous && memcmp(page->tokens, tokens, sizeof page->tokens) == 0 &&
            is_same_scope(scope_of(page), scope)) {
            break;
        }
        link = &page->next_in_bucket;
    }
    return link;
}

int32_t td_pages_find(const td_page_pool *pool, td_prefix_scope scope, int32_t previous,
                      const int32_t *tokens)
{
    return *link_to(pool, scope, previous, tokens);
}

void td_pages_share(td_page_pool *pool, int32_t page, td_prefix_scope scope, int32_t previous,
                    const int32_t *tokens)
{
    int32_t *link = link_to(pool, scope, previous, tokens);
    td_page *shared = &pool->pages[page];

    if (*link == TD_NO_PAGE && (previous == TD_NO_PAGE || pool->pages[previous].shared)) {
        shared->shared = true;
        shared->previous = previous;
        memcpy(shared->tokens, tokens, sizeof shared->tokens);
        shared->identity = scope.identity;
        shared->salt_size = scope.salt.size;
        if (scope.salt.size > 0) {
            memcpy(shared->salt, scope.salt.data, scope.salt.size);
        }
        shared->next_in_bucket = TD_NO_PAGE;
        *link = page;
    }
}

void td_pages_hold(td_page_pool *pool, int32_t page)
{
    if (pool->pages[page].holders++ == 0) {
        td_list_remove(&pool->pages[page].unheld);
        pool->unheld_count--;
    }
}

int32_t td_pages_take(td_page_pool *pool)
{
    td_link *link = td_list_is_empty(&pool->blank) ? pool->cached.next : pool->blank.previous;
    td_page *page = TD_CONTAINER_OF(link, td_page, unheld);
    const int32_t index = (int32_t)(page - pool->pages);

    if (page->shared) {
        *link_to(pool, scope_of(page), page->previous, page->tokens) = page->next_in_bucket;
        page->shared = false;
    }
    td_pages_hold(pool, index);
    return index;
}

void td_pages_release(td_page_pool *pool, int32_t page)
{
    td_page *released = &pool->pages[page];

    if (--released->holders == 0) {
        td_list_append(released->shared ? &pool->cached : &pool->blank, &released->unheld);
        pool->unheld_count++;
    }
}
