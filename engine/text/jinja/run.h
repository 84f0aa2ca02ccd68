// One compilation or one rendering: its memory, its limits, and its way out.
//
// All that a run allocates is freed together, so a failure jumps straight back to jinja.c, and no
// function in this folder returns a status.
#ifndef TD_JINJA_RUN_H
#define TD_JINJA_RUN_H

#include <setjmp.h>
#include <stdatomic.h>
#include <time.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// Memory that is taken and given back as a stack.
typedef struct {
    struct jinja_chunk *newest;
    size_t height; // the bytes in use
} jinja_heap;

typedef struct {
    jinja_heap heap;
    size_t max_height;
    size_t lowest_change; // the lowest height at which something has been made to point upwards

    // The output, with the origin of each byte. New strings are also built at its end.
    char *text;
    uint8_t *origins;
    size_t size;
    size_t text_capacity;
    size_t origins_capacity;
    size_t max_size;

    uint64_t steps;
    uint64_t max_steps;
    int depth;
    int max_depth;
    int line;
    time_t now;
    const atomic_bool *cancelled;

    td_error *error;
    jmp_buf way_out;
} jinja_run;

// Ends the run, with a message that begins with the line.
__attribute__((noreturn, format(printf, 3, 4))) void jinja_stop(jinja_run *run, td_status status,
                                                                const char *format, ...);
__attribute__((noreturn)) void jinja_leave(jinja_run *run); // the error is set already
__attribute__((noreturn)) void jinja_out_of_memory(jinja_run *run);

#define jinja_fail(run, ...) jinja_stop(run, TD_INVALID_ARGUMENT, __VA_ARGS__)
#define jinja_refuse(run, what, ...)                                                               \
    jinja_stop(run, TD_UNSUPPORTED, what " is not supported", ##__VA_ARGS__)

// The two arguments of a "%.*s", cut short.
#define JINJA_SHOWN(text) (int)TD_MIN((text).size, 80), (text).data

static inline void jinja_spend(jinja_run *run, uint64_t steps)
{
    run->steps += steps;
    if (run->steps > run->max_steps) {
        jinja_stop(run, TD_TOO_LARGE, "it takes more than %s steps",
                   td_count_text((int64_t)run->max_steps).text);
    }
}

static inline void jinja_spend_bytes(jinja_run *run, size_t bytes)
{
    jinja_spend(run, 1 + bytes / 16);
}

// Every recursion goes through these two.
static inline void jinja_descend(jinja_run *run)
{
    jinja_spend(run, 1);
    if (++run->depth > run->max_depth) {
        jinja_stop(run, TD_TOO_LARGE, "it nests more than %d levels deep", run->max_depth);
    }
}

static inline void jinja_ascend(jinja_run *run)
{
    run->depth--;
}

__attribute__((returns_nonnull)) void *jinja_alloc(jinja_run *run, size_t count,
                                                   size_t size); // not zeroed
void jinja_heap_free(jinja_heap *heap);

#define JINJA_NEW(run, type, count) ((type *)jinja_alloc(run, count, sizeof(type)))

typedef struct {
    size_t height;
    size_t lowest_change;
} jinja_mark;

// Releasing a mark frees what was allocated since, unless something older now points to it. Only a
// namespace can, and it says so with jinja_note_change and the height at which it was made.
jinja_mark jinja_set_mark(jinja_run *run);
void jinja_release(jinja_run *run, jinja_mark mark);
void jinja_note_change(jinja_run *run, size_t height);

#endif
