// Keeps the books of a device's KV memory, which all its models share.
//
// Each model views the whole pool as an array of its own pages, so the pages of different models
// overlap. A page is available while no sequence holds it, or any page that it overlaps. A page in
// the prefix cache keeps its contents after its last holder, until its memory is taken again, and
// that happens only when no blank page is left. Like the scheduler, this is pure.
#ifndef TD_DECODE_KV_POOL_H
#define TD_DECODE_KV_POOL_H

#include "engine/decode/prefix_cache.h"
#include "proto/core/list.h"

typedef struct {
    td_link link; // in one of its view's lists, while it is available
    int32_t holders;
    int32_t blockers;  // the held pages of other views that overlap it
    td_prefix *prefix; // what it holds for the prefix cache, or NULL
} td_page;

typedef struct {
    td_link views;
    uint64_t held_bytes;
} td_kv_pool;

// One model's pages. Page i lies i * page_bytes into the pool.
typedef struct {
    td_kv_pool *pool;
    td_link in_pool;
    uint64_t page_bytes;
    td_page *pages;
    int count;
    int available;
    int touched;    // the pages from here on have never been used, and are in no list
    td_link blank;  // a stack, so that memory which is never needed is never touched
    td_link cached; // the available pages that hold or overlap a prefix, least recently used first
    td_prefix_cache prefixes;
} td_kv_view;

void td_kv_pool_init(td_kv_pool *pool);

// Others may hold pages meanwhile. Close the view, with none of its own held, even if this fails.
td_status td_kv_view_open(td_kv_view *view, td_kv_pool *pool, uint64_t page_bytes, int count,
                          td_error *error);
void td_kv_view_close(td_kv_view *view);

// Holds a page for new contents. One must be available.
int32_t td_kv_take(td_kv_view *view);

// Holds a page that the prefix cache has.
void td_kv_hold(td_kv_view *view, int32_t page);
void td_kv_release(td_kv_view *view, int32_t page);

// Enters a page that the caller holds in the prefix cache, unless another has that key. Returns the
// key's prefix, or NULL if memory is short.
const td_prefix *td_kv_share(td_kv_view *view, int32_t page, td_prefix_key key);

#endif
