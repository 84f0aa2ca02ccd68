// The pages of a KV cache: which are held, and which hold a prompt's prefix that can be used again.
//
// A page that has been shared keeps its contents after its last holder, until a new page is needed
// and no blank one is left. Like the scheduler, this is pure.
#ifndef TD_DECODE_PAGES_H
#define TD_DECODE_PAGES_H

#include "engine/job.h"
#include "kernels/step/batch.h"
#include "proto/core/list.h"
#include "proto/core/status.h"

#define TD_NO_PAGE (-1)

// Who may find a prefix: only sequences whose scopes are equal.
typedef struct {
    uint64_t identity;
    td_text salt; // at most TD_MAX_SALT_BYTES
} td_prefix_scope;

typedef struct {
    td_link unheld; // in one of the pool's lists, while it has no holder
    int32_t holders;
    bool shared;

    // Once it is shared: its tokens, and the page of those before them.
    int32_t previous;
    int32_t tokens[TD_PAGE_POSITIONS];
    int32_t next_in_bucket;
    uint64_t identity;
    size_t salt_size;
    char salt[TD_MAX_SALT_BYTES];
} td_page;

typedef struct {
    td_page *pages;
    int count;
    int unheld_count;
    td_link blank;
    td_link cached; // least recently used first
    int32_t *buckets;
} td_page_pool;

// Destroy it even if this fails.
td_status td_pages_init(td_page_pool *pool, int count, td_error *error);
void td_pages_destroy(td_page_pool *pool);

// The shared page that holds exactly these tokens after page `previous`, or TD_NO_PAGE.
int32_t td_pages_find(const td_page_pool *pool, td_prefix_scope scope, int32_t previous,
                      const int32_t *tokens);

// Lets others find a page that the caller holds, unless they would already find another, or
// `previous` is a page that they cannot find.
void td_pages_share(td_page_pool *pool, int32_t page, td_prefix_scope scope, int32_t previous,
                    const int32_t *tokens);

void td_pages_hold(td_page_pool *pool, int32_t page);
int32_t td_pages_take(td_page_pool *pool); // a new page; unheld_count must not be 0

// A sequence releases its pages last to first, so none is evicted before those that follow it.
void td_pages_release(td_page_pool *pool, int32_t page);

#endif
