// Gives things back off the loop, where that could take long. Call these on the loop's thread.
#ifndef TD_SERVER_DEFERRED_FREE_H
#define TD_SERVER_DEFERRED_FREE_H

#include <uv.h>

#include "server/arena.h"

// Runs `release` on libuv's thread pool; or here and now, if the pool is far behind.
void td_release_later(uv_loop_t *loop, void (*release)(void *thing, size_t size), void *thing,
                      size_t size);

void td_unmap_later(uv_loop_t *loop, void *mapping, size_t size);
void td_close_later(uv_loop_t *loop, int descriptor);       // does nothing with -1
void td_arena_free_later(uv_loop_t *loop, td_arena *arena); // leaves it empty

#endif
