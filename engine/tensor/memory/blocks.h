// A lane's pool of device memory, and each client's account in it. All on the lane's thread.
//
// A block that is freed may be used again at once, since the lane runs its work in order. It waits
// as a spare for the same client, which saves a call to the back end. Any other block comes zeroed,
// so not even a kernel that skips part of its output can show one client the bytes of another.
#ifndef TD_TENSOR_MEMORY_BLOCKS_H
#define TD_TENSOR_MEMORY_BLOCKS_H

#include "engine/backend/lane.h"
#include "proto/core/list.h"

#define TD_MAX_SPARES 64

typedef struct {
    void *data; // NULL for no block
    size_t size;
} td_block;

typedef struct {
    td_lane *lane;
    td_tensor_limits limits;
    td_link accounts;
    uint64_t used;
    uint64_t spare;
    uint64_t peak; // of `used`, since the last tidying
    bool changed;  // set whenever the back end's reserve may have
} td_memory;

typedef struct {
    td_memory *memory;
    td_link link;
    uint64_t used;
    td_block spares[TD_MAX_SPARES]; // oldest first
    int spare_count;
    int stale_count; // of those, how many were here at the last tidying
} td_account;

void td_memory_init(td_memory *memory, td_lane *lane, td_tensor_limits limits);

// Gives back what has not been needed since the last time.
void td_memory_tidy(td_memory *memory, bool idle);

void td_account_open(td_account *account, td_memory *memory);
void td_account_close(td_account *account); // once its blocks are freed

// What a block of this many bytes counts for. Even an empty one has an address.
uint64_t td_block_size(uint64_t bytes);

td_status td_block_allocate(td_block *block, td_account *account, uint64_t bytes, bool zeroed,
                            td_error *error);

// It leaves the block empty, and does nothing to an empty one.
void td_block_free(td_block *block, td_account *account);

#endif
