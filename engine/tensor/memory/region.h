// A client's shared memory. It is pinned a chunk at a time, as transfers reach it, because pinning
// is slow and holds up the driver's other work.
#ifndef TD_TENSOR_MEMORY_REGION_H
#define TD_TENSOR_MEMORY_REGION_H

#include "engine/backend/lane.h"
#include "engine/tensor/task.h"

struct td_region {
    td_link link;        // in its client's list, which is the owner's
    td_tensor_task note; // that unshares it
    char *mapping;
    size_t size;

    // The lane's thread's.
    size_t chunk_count;
    uint8_t chunks[];
};

// NULL if memory is short.
td_region *td_region_new(td_session *session, void *mapping, size_t size);

// Returns how many of the bytes from `start` a device can copy in one go. If it is 0, they must be
// staged. This and the next keep `pinned` up to date.
size_t td_region_pin(td_region *region, td_lane *lane, const char *start, size_t size,
                     uint64_t *pinned);

// Takes apart one chunk, and returns false. With none left, it frees the region and returns true.
bool td_region_dismantle(td_region *region, td_lane *lane, uint64_t *pinned);

#endif
