// Work for libuv's thread pool that nobody waits for.
#include "server/deferred_free.h"

#include <sys/mman.h>
#include <unistd.h>

#include "proto/core/alloc.h"

enum {
    LONGEST_QUEUE = 64,    // what waits in it is counted by no limit
    QUICK_SIZE = 1 << 20,  // freeing less is no slower than asking another thread to
    UNMAP_PIECE = 8 << 20, // the loop cannot map memory while a piece is being unmapped
};

typedef struct {
    uv_work_t work;
    void (*release)(void *thing, size_t size);
    void *thing;
    size_t size;
} deferred_free;

static size_t queued; // the pool is the process's too

static void run(uv_work_t *work)
{
    const deferred_free *task = TD_CONTAINER_OF(work, deferred_free, work);

    task->release(task->thing, task->size);
}

static void on_done(uv_work_t *work, int status)
{
    (void)status;
    queued--;
    td_free(TD_CONTAINER_OF(work, deferred_free, work));
}

void td_release_later(uv_loop_t *loop, void (*release)(void *thing, size_t size), void *thing,
                      size_t size)
{
    deferred_free *task = queued < LONGEST_QUEUE ? TD_NEW(deferred_free, 1) : NULL;

    if (!task) {
        release(thing, size);
        return;
    }
    *task = (deferred_free){.release = release, .thing = thing, .size = size};
    queued++;
    uv_queue_work(loop, &task->work, run, on_done);
}

static void unmap(void *mapping, size_t size)
{
    for (size_t done = 0; done < size; done += UNMAP_PIECE) {
        munmap((char *)mapping + done, TD_MIN(size - done, UNMAP_PIECE));
    }
}

void td_unmap_later(uv_loop_t *loop, void *mapping, size_t size)
{
    if (size <= QUICK_SIZE) {
        unmap(mapping, size);
    } else {
        td_release_later(loop, unmap, mapping, size);
    }
}

static void close_descriptor(void *unused, size_t descriptor)
{
    (void)unused;
    close((int)descriptor);
}

// The last descriptor of a file in memory takes all its pages with it.
void td_close_later(uv_loop_t *loop, int descriptor)
{
    if (descriptor >= 0) {
        td_release_later(loop, close_descriptor, NULL, (size_t)descriptor);
    }
}

static void free_arena(void *newest, size_t size)
{
    td_arena_free(&(td_arena){newest, size});
}

void td_arena_free_later(uv_loop_t *loop, td_arena *arena)
{
    if (arena->size <= QUICK_SIZE) {
        td_arena_free(arena);
    } else {
        td_release_later(loop, free_arena, arena->newest, arena->size);
        *arena = (td_arena){0};
    }
}
