// The blocks that hold large results.
#include "engine/tensor/memory/results.h"

#include "engine/backend/cpu/host_memory.h"
#include "proto/core/alloc.h"

struct td_result_block {
    td_link link;
    td_results *home;
    void *data;
    size_t size;
    bool stale;
};

void td_results_init(td_results *results, td_wakeup *wakeup)
{
    *results = (td_results){.wakeup = wakeup};
    td_list_init(&results->spares);
}

static void destroy(td_link *link)
{
    td_result_block *block = TD_CONTAINER_OF(link, td_result_block, link);

    td_list_remove(link);
    td_unmap_host_memory(block->data, block->size);
    td_free(block);
}

void td_results_tidy(td_results *results, bool all)
{
    td_mpsc_drain(&results->returned, &results->spares);
    TD_LIST_EACH (link, &results->spares) {
        td_result_block *block = TD_CONTAINER_OF(link, td_result_block, link);

        if (all || block->stale) {
            destroy(link);
        } else {
            block->stale = true;
        }
    }
}

static td_result_block *take_spare(td_results *results, size_t size)
{
    td_mpsc_drain(&results->returned, &results->spares);
    TD_LIST_EACH (link, &results->spares) {
        td_result_block *block = TD_CONTAINER_OF(link, td_result_block, link);

        if (block->size >= size && block->size / 2 <= size) {
            td_list_remove(link);
            block->stale = false;
            return block;
        }
    }
    // A new block takes the place of one that does not fit, so that spares cannot pile up.
    if (!td_list_is_empty(&results->spares)) {
        destroy(results->spares.next);
    }
    return NULL;
}

td_result_block *td_result_block_new(td_results *results, size_t size, void **data)
{
    td_result_block *block = take_spare(results, size);

    if (!block && (block = TD_NEW(td_result_block, 1))) {
        *block = (td_result_block){.home = results, .data = td_map_host_memory(size), .size = size};
    }
    if (!block || !block->data) {
        td_free(block);
        return NULL;
    }
    *data = block->data;
    return block;
}

void td_result_block_free(td_result_block *block)
{
    if (block) {
        td_results *home = block->home;

        td_mpsc_push(&home->returned, &block->link);
        td_wakeup_signal(home->wakeup);
    }
}
