// The heap is a chain of chunks.
#include "engine/text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "proto/core/alloc.h"

// Under ASan each allocation is a chunk of its own, so that its bounds and its life are checked.
#ifdef __has_feature
#define IS_SANITIZED __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define IS_SANITIZED 1
#else
#define IS_SANITIZED 0
#endif
#define CHUNK_SIZE (IS_SANITIZED ? 1 : 32768)

typedef struct jinja_chunk {
    struct jinja_chunk *older;
    size_t start; // the heights that it covers
    size_t end;
    char data[];
} jinja_chunk;

void jinja_leave(jinja_run *run)
{
    longjmp(run->way_out, 1);
}

void jinja_stop(jinja_run *run, td_status status, const char *format, ...)
{
    char message[sizeof run->error->message];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    td_error_set(run->error, status, "line %d: %s", run->line, message);
    jinja_leave(run);
}

void jinja_out_of_memory(jinja_run *run)
{
    (void)td_fail_memory(run->error);
    jinja_leave(run);
}

static void add_chunk(jinja_run *run, size_t size)
{
    jinja_heap *heap = &run->heap;
    jinja_chunk *chunk = td_resize(NULL, 1, sizeof *chunk + size);

    if (!chunk) {
        jinja_out_of_memory(run);
    }
    // What the last chunk has left counts as used.
    heap->height = heap->newest ? heap->newest->end : 0;
    *chunk = (jinja_chunk){heap->newest, heap->height, heap->height + size};
    heap->newest = chunk;
}

void *jinja_alloc(jinja_run *run, size_t count, size_t size)
{
    jinja_heap *heap = &run->heap;
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > run->max_height ||
        heap->height > run->max_height - bytes) {
        jinja_stop(run, TD_TOO_LARGE, "its values take more than %s",
                   td_bytes_text(run->max_height).text);
    }
    jinja_spend_bytes(run, bytes);
    bytes = TD_ROUND_UP(TD_MAX(bytes, 1), sizeof(int64_t));
    if (!heap->newest || bytes > heap->newest->end - heap->height) {
        add_chunk(run, TD_MAX(bytes, CHUNK_SIZE));
    }
    char *block = heap->newest->data + (heap->height - heap->newest->start);
    heap->height += bytes;
    return block;
}

static void lower(jinja_heap *heap, size_t height)
{
    while (heap->newest && heap->newest->start >= height) {
        jinja_chunk *chunk = heap->newest;
        heap->newest = chunk->older;
        td_free(chunk);
    }
    heap->height = height;
}

void jinja_heap_free(jinja_heap *heap)
{
    lower(heap, 0);
}

jinja_mark jinja_set_mark(jinja_run *run)
{
    const jinja_mark mark = {run->heap.height, run->lowest_change};

    run->lowest_change = SIZE_MAX;
    return mark;
}

void jinja_release(jinja_run *run, jinja_mark mark)
{
    if (run->lowest_change >= mark.height) {
        lower(&run->heap, mark.height);
    }
    jinja_note_change(run, mark.lowest_change);
}

void jinja_note_change(jinja_run *run, size_t height)
{
    run->lowest_change = TD_MIN(run->lowest_change, height);
}
