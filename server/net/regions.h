// The memory that a client shares with the daemon. All on the loop's thread, but for td_span_find.
#ifndef TD_SERVER_REGIONS_H
#define TD_SERVER_REGIONS_H

#include "proto/wire/tensor.h"
#include "server/call.h"

// One connection's.
typedef struct {
    td_calls *calls;
    uint64_t caller;
    uint64_t *total; // the bytes of every connection's regions
    td_link named;
    td_link freed; // those that the engine has yet to unmap
    size_t count;  // of both
} td_regions;

void td_regions_init(td_regions *regions, td_calls *calls, uint64_t caller, uint64_t *total);

// Frees them all. Call it before the engine is told that the caller has ended.
void td_regions_destroy(td_regions *regions);

// Maps the file. The descriptor stays the caller's. An earlier region of that name is freed, even
// if this fails.
td_status td_region_define(uint64_t *size, td_regions *regions, td_text name, int descriptor,
                           td_error *error);

// The region counts towards the limits until it is unmapped, or a client could make regions faster
// than they go.
void td_region_free(td_regions *regions, td_text name);

// Where a span's bytes are. Any thread may ask while the regions do not change.
td_status td_span_find(td_host_bytes *bytes, const td_regions *regions, const td_payload *span,
                       td_error *error);

#endif
