// Grows messages on the heap and then in mappings, and keeps spare mappings.
#include "server/message_buffer.h"

#include <string.h>
#include <sys/mman.h>

#include "proto/core/alloc.h"
#include "server/deferred_free.h"

enum {
    SMALLEST_MAPPING = 256 << 10, // the others are this times a power of two
    HUGE_MAPPING = 4 << 20,       // from here on, a huge page at most doubles what has arrived
    SPARE_MS = 1000,
};

// ---- Spares ----

void td_spares_init(td_spares *spares, uv_loop_t *loop, uint64_t limit)
{
    *spares = (td_spares){.limit = limit};
    uv_timer_init(loop, &spares->timer);
}

void td_spares_destroy(td_spares *spares)
{
    for (size_t i = 0; i < spares->count; i++) {
        munmap(spares->items[i].data, spares->items[i].capacity);
    }
}

static td_spare take_spare(td_spares *spares, size_t index)
{
    const td_spare spare = spares->items[index];

    spares->count--;
    memmove(&spares->items[index], &spares->items[index + 1],
            (spares->count - index) * sizeof spare);
    return spare;
}

static void drop_oldest(td_spares *spares)
{
    const td_spare spare = take_spare(spares, 0);

    spares->memory -= spare.resident;
    td_unmap_later(spares->timer.loop, spare.data, spare.capacity);
}

static void drop_stale(uv_timer_t *timer)
{
    td_spares *spares = TD_CONTAINER_OF(timer, td_spares, timer);
    const uint64_t now = uv_now(timer->loop);

    while (spares->count > 0 && spares->items[0].since + SPARE_MS <= now) {
        drop_oldest(spares);
    }
    if (spares->count > 0) {
        uv_timer_start(timer, drop_stale, spares->items[0].since + SPARE_MS - now, 0);
    }
}

static bool has_room(const td_spares *spares, size_t resident)
{
    return spares->count < TD_COUNT(spares->items) && spares->memory + resident <= spares->limit;
}

static void keep_spare(td_spares *spares, td_spare spare)
{
    while (spares->count > 0 && !has_room(spares, spare.resident)) {
        drop_oldest(spares);
    }
    if (!has_room(spares, spare.resident)) {
        td_unmap_later(spares->timer.loop, spare.data, spare.capacity);
        return;
    }
    spare.since = uv_now(spares->timer.loop);
    spares->items[spares->count++] = spare;
    spares->memory += spare.resident;
    drop_stale(&spares->timer);
}

// The newest of the largest that are not much too large, or `count` if there is none.
static size_t choose_spare(const td_spares *spares, size_t needed, uint64_t expected)
{
    size_t best = spares->count;

    for (size_t i = 0; i < spares->count; i++) {
        const size_t capacity = spares->items[i].capacity;
        if (capacity >= needed && capacity / 4 <= expected &&
            (best == spares->count || capacity >= spares->items[best].capacity)) {
            best = i;
        }
    }
    return best;
}

// ---- Buffers ----

static size_t mapping_size(size_t needed)
{
    size_t size = SMALLEST_MAPPING;

    while (size < needed) {
        size *= 2;
    }
    return size;
}

static bool move_to_mapping(td_message_buffer *buffer, td_spares *spares, size_t needed,
                            uint64_t expected)
{
    const size_t index = choose_spare(spares, needed, expected);
    td_spare mapping = {.capacity = mapping_size(needed)};

    if (index < spares->count) {
        mapping = take_spare(spares, index);
    } else {
        mapping.data = mmap(NULL, mapping.capacity, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (mapping.data == MAP_FAILED) {
        return false;
    }
    if (buffer->size > 0) {
        memcpy(mapping.data, buffer->data, buffer->size);
    }
    td_free(buffer->data);
    *buffer =
        (td_message_buffer){mapping.data, buffer->size, mapping.capacity, spares, mapping.resident};
    return true;
}

static bool grow_mapping(td_message_buffer *buffer, size_t needed)
{
    const size_t capacity = mapping_size(needed);
    char *data = mremap(buffer->data, buffer->capacity, capacity, MREMAP_MAYMOVE);

    if (data == MAP_FAILED) {
        return false;
    }
    if (capacity >= HUGE_MAPPING) {
        madvise(data, capacity, MADV_HUGEPAGE);
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool td_message_buffer_reserve(td_message_buffer *buffer, td_spares *spares, size_t needed,
                               uint64_t expected)
{
    if (needed <= buffer->capacity) {
        return true;
    }
    if (buffer->spares) {
        return grow_mapping(buffer, needed);
    }
    if (needed > SMALLEST_MAPPING / 2) {
        return move_to_mapping(buffer, spares, needed, TD_MAX(needed, expected));
    }
    return td_reserve(&buffer->data, &buffer->capacity, needed, 1);
}

void td_message_buffer_free(td_message_buffer *buffer)
{
    if (buffer->spares) {
        buffer->spares->memory -= buffer->borrowed;
        keep_spare(buffer->spares, (td_spare){.data = buffer->data,
                                              .capacity = buffer->capacity,
                                              .resident = TD_MAX(buffer->size, buffer->borrowed)});
    } else {
        td_free(buffer->data);
    }
    *buffer = (td_message_buffer){0};
}
