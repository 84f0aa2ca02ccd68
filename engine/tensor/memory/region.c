// Pins and unmaps shared memory.
#include "engine/tensor/memory/region.h"

#include <sys/mman.h>

#include "proto/core/alloc.h"

#define CHUNK_BYTES ((size_t)8 << 20)

enum {
    UNTRIED,
    PINNED,
    REFUSED,
};

td_region *td_region_new(td_session *session, void *mapping, size_t size)
{
    const size_t chunk_count = TD_DIVIDE_UP(size, CHUNK_BYTES);
    td_region *region = td_alloc(1, sizeof *region + chunk_count);

    if (region) {
        region->note.session = session;
        region->note.kind = TD_TASK_UNSHARE;
        region->mapping = mapping;
        region->size = size;
        region->chunk_count = chunk_count;
    }
    return region;
}

static size_t chunk_size(const td_region *region, size_t chunk)
{
    return TD_MIN(region->size - chunk * CHUNK_BYTES, CHUNK_BYTES);
}

size_t td_region_pin(td_region *region, td_lane *lane, const char *start, size_t size,
                     uint64_t *pinned)
{
    const size_t offset = (size_t)(start - region->mapping);
    const size_t chunk = offset / CHUNK_BYTES;

    if (region->chunks[chunk] == UNTRIED) {
        const bool done = lane->backend->pin(lane, region->mapping + chunk * CHUNK_BYTES,
                                             chunk_size(region, chunk));

        region->chunks[chunk] = done ? PINNED : REFUSED;
        *pinned += done ? chunk_size(region, chunk) : 0;
    }
    return region->chunks[chunk] == PINNED ? TD_MIN(size, CHUNK_BYTES - offset % CHUNK_BYTES) : 0;
}

bool td_region_dismantle(td_region *region, td_lane *lane, uint64_t *pinned)
{
    if (region->chunk_count == 0) {
        td_free(region);
        return true;
    }
    const size_t chunk = --region->chunk_count;
    char *start = region->mapping + chunk * CHUNK_BYTES;

    if (region->chunks[chunk] == PINNED) {
        lane->backend->unpin(lane, start);
        *pinned -= chunk_size(region, chunk);
    }
    munmap(start, chunk_size(region, chunk));
    return false;
}
