// Gives each value, in order, a tight gap among the live ones that holds it.
//
// Gaps are listed by class of size, so the time for a value does not grow with how many are live.
#include "engine/tensor/graph/layout.h"

#include <stdlib.h>

#include "proto/core/alloc.h"
#include "proto/core/list.h"

#define MAX_TOTAL ((uint64_t)1 << 62)

// Each power of two has four classes.
#define CLASSES 256

// The gaps of one class that are compared.
#define MAX_TRIES 16

// Bytes that are taken until node `last` has run.
typedef struct {
    td_link by_address;
    td_link by_gap; // while there is a gap before it
    uint64_t start;
    uint64_t end;
    uint64_t gap;
    size_t last;
} extent;

typedef struct {
    td_link live;
    td_link gaps[CLASSES];
    int classes; // none from here on has had a gap
} arena;

static int class_of(uint64_t size)
{
    const int shift = 61 - __builtin_clzll(size | 4);

    return 4 * shift + (int)(size >> shift);
}

static uint64_t end_before(const arena *self, const td_link *place)
{
    return place->previous == &self->live
               ? 0
               : TD_CONTAINER_OF(place->previous, extent, by_address)->end;
}

static void measure_gap(arena *self, td_link *place)
{
    if (place == &self->live) {
        return;
    }
    extent *own = TD_CONTAINER_OF(place, extent, by_address);

    own->gap = own->start - end_before(self, place);
    td_list_remove(&own->by_gap);
    if (own->gap > 0) {
        td_list_append(&self->gaps[class_of(own->gap)], &own->by_gap);
        self->classes = TD_MAX(self->classes, class_of(own->gap) + 1);
    }
}

static void release(arena *self, extent *dead)
{
    td_link *next = dead->by_address.next;

    td_list_remove(&dead->by_address);
    td_list_remove(&dead->by_gap);
    measure_gap(self, next);
}

// The extent that follows the best gap, or the list's head for the room after them all.
static td_link *find_gap(arena *self, uint64_t size)
{
    extent *best = NULL;

    for (int index = class_of(size); index < self->classes && !best; index++) {
        td_link *list = &self->gaps[index];
        td_link *link = list->next;

        for (int tries = 0; link != list && tries < MAX_TRIES; tries++, link = link->next) {
            extent *each = TD_CONTAINER_OF(link, extent, by_gap);

            if (each->gap >= size && (!best || each->gap < best->gap)) {
                best = each;
            }
        }
    }
    return best ? &best->by_address : &self->live;
}

static void place(arena *self, extent *own, td_span *span)
{
    td_link *next = find_gap(self, span->size);

    span->offset = end_before(self, next);
    own->start = span->offset;
    own->end = TD_MIN(span->offset + span->size, MAX_TOTAL);
    td_list_append(next, &own->by_address);
    td_list_init(&own->by_gap);
    measure_gap(self, next);
}

static int compare_ends(const void *first, const void *second)
{
    const extent *a = *(extent *const *)first;
    const extent *b = *(extent *const *)second;

    return a->last != b->last ? (a->last > b->last) - (a->last < b->last) : (a > b) - (a < b);
}

bool td_lay_out(td_span *spans, size_t count, uint64_t *total)
{
    extent *extents = td_alloc(count, sizeof(extent) + sizeof(extent *));
    arena self = {.classes = 0};

    if (!extents) {
        return false;
    }
    extent **dying = (extent **)(extents + count); // in the order in which they do

    td_list_init(&self.live);
    for (int i = 0; i < CLASSES; i++) {
        td_list_init(&self.gaps[i]);
    }
    for (size_t i = 0; i < count; i++) {
        extents[i].last = spans[i].last;
        dying[i] = &extents[i];
    }
    qsort(dying, count, sizeof(extent *), compare_ends);
    *total = 0;
    for (size_t i = 0; i < count; i++) {
        while ((*dying)->last < spans[i].first) {
            release(&self, *dying++);
        }
        place(&self, &extents[i], &spans[i]);
        *total = TD_MAX(*total, extents[i].end);
    }
    td_free(extents);
    return true;
}
