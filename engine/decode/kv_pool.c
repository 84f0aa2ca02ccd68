// Counts the holders of pages, and tells each view what the others do to its own.
#include "engine/decode/kv_pool.h"

#include "proto/core/alloc.h"

typedef void page_visitor(td_kv_view *view, td_page *page, void *context);

static td_kv_view *view_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_kv_view, in_pool);
}

static int32_t index_of(const td_kv_view *view, const td_page *page)
{
    return (int32_t)(page - view->pages);
}

static void touch_pages(td_kv_view *view, int count)
{
    for (; view->touched < count; view->touched++) {
        td_list_append(&view->blank, &view->pages[view->touched].link);
    }
}

// Visits the pages of `other` that overlap a page of `view`.
static void visit_overlaps_in(td_kv_view *other, const td_kv_view *view, const td_page *page,
                              page_visitor *visit, void *context)
{
    const uint64_t start = (uint64_t)index_of(view, page) * view->page_bytes;
    const uint64_t end =
        TD_MIN(TD_DIVIDE_UP(start + view->page_bytes, other->page_bytes), (uint64_t)other->count);

    touch_pages(other, (int)end);
    for (uint64_t i = start / other->page_bytes; i < end; i++) {
        visit(other, &other->pages[i], context);
    }
}

static void visit_overlaps(const td_kv_view *view, const td_page *page, page_visitor *visit,
                           void *context)
{
    TD_LIST_EACH (link, &view->pool->views) {
        if (view_at(link) != view) {
            visit_overlaps_in(view_at(link), view, page, visit, context);
        }
    }
}

// ---- Availability ----

static void note_prefix(td_kv_view *view, td_page *page, void *has_prefix)
{
    (void)view;
    *(bool *)has_prefix |= page->prefix != NULL;
}

static void make_available(td_kv_view *view, td_page *page)
{
    bool has_prefix = page->prefix != NULL;

    visit_overlaps(view, page, note_prefix, &has_prefix);
    td_list_append(has_prefix ? &view->cached : &view->blank, &page->link);
    view->available++;
}

static void make_unavailable(td_kv_view *view, td_page *page)
{
    td_list_remove(&page->link);
    view->available--;
}

static void evict(td_kv_view *view, td_page *page)
{
    if (page->prefix) {
        td_prefix_remove(&view->prefixes, page->prefix);
        page->prefix = NULL;
    }
}

static void block(td_kv_view *view, td_page *page, void *context)
{
    (void)context;
    if (page->blockers++ == 0) {
        evict(view, page);
        make_unavailable(view, page);
    }
}

static void unblock(td_kv_view *view, td_page *page, void *context)
{
    (void)context;
    if (--page->blockers == 0) {
        make_available(view, page);
    }
}

// ---- Views ----

void td_kv_pool_init(td_kv_pool *pool)
{
    *pool = (td_kv_pool){0};
    td_list_init(&pool->views);
}

static void move_to_cached(td_kv_view *view, td_page *page, void *context)
{
    (void)context;
    if (page->blockers == 0) {
        td_list_remove(&page->link);
        td_list_append(&view->cached, &page->link);
    }
}

// Tells a new view what an older one has in the pool.
static void catch_up(td_kv_view *view, const td_kv_view *older)
{
    TD_LIST_EACH (link, &older->cached) {
        visit_overlaps_in(view, older, TD_CONTAINER_OF(link, td_page, link), move_to_cached, NULL);
    }
    for (const td_page *page = older->pages; page < older->pages + older->touched; page++) {
        if (page->holders > 0) {
            visit_overlaps_in(view, older, page, block, NULL);
        }
    }
}

td_status td_kv_view_open(td_kv_view *view, td_kv_pool *pool, uint64_t page_bytes, int count,
                          td_error *error)
{
    *view = (td_kv_view){
        .pool = pool,
        .page_bytes = page_bytes,
        .pages = TD_NEW(td_page, count),
        .count = count,
        .available = count,
    };
    td_list_init(&view->in_pool);
    td_list_init(&view->blank);
    td_list_init(&view->cached);
    if (!view->pages) {
        return td_fail_memory(error);
    }
    TD_TRY(td_prefix_cache_init(&view->prefixes, count, error));
    TD_LIST_EACH (link, &pool->views) {
        catch_up(view, view_at(link));
    }
    td_list_append(&pool->views, &view->in_pool);
    return TD_OK;
}

void td_kv_view_close(td_kv_view *view)
{
    for (int i = 0; i < view->touched; i++) {
        evict(view, &view->pages[i]);
    }
    td_list_remove(&view->in_pool);
    td_prefix_cache_destroy(&view->prefixes);
    td_free(view->pages);
}

// ---- Holding ----

void td_kv_hold(td_kv_view *view, int32_t page)
{
    td_page *held = &view->pages[page];

    if (held->holders++ == 0) {
        make_unavailable(view, held);
        visit_overlaps(view, held, block, NULL);
        view->pool->held_bytes += view->page_bytes;
    }
}

int32_t td_kv_take(td_kv_view *view)
{
    if (td_list_is_empty(&view->blank)) {
        touch_pages(view, TD_MIN(view->touched + 1, view->count));
    }
    td_link *link = td_list_is_empty(&view->blank) ? view->cached.next : view->blank.previous;
    td_page *page = TD_CONTAINER_OF(link, td_page, link);

    evict(view, page);
    td_kv_hold(view, index_of(view, page));
    return index_of(view, page);
}

void td_kv_release(td_kv_view *view, int32_t page)
{
    td_page *released = &view->pages[page];

    if (--released->holders == 0) {
        make_available(view, released);
        visit_overlaps(view, released, unblock, NULL);
        view->pool->held_bytes -= view->page_bytes;
    }
}

const td_prefix *td_kv_share(td_kv_view *view, int32_t page, td_prefix_key key)
{
    const td_prefix *found = td_prefix_find(&view->prefixes, key);

    if (found) {
        return found;
    }
    view->pages[page].prefix = td_prefix_add(&view->prefixes, key, page);
    return view->pages[page].prefix;
}
