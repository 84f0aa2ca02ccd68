// Quotas, and each client's spare blocks.
#include "engine/tensor/memory/blocks.h"

// The host's new pages are zeros for nothing, where clearing a larger spare would hold the lane.
#define MAX_CLEARED_BYTES ((uint64_t)64 << 20)

void td_memory_init(td_memory *memory, td_lane *lane, td_tensor_limits limits)
{
    *memory = (td_memory){.lane = lane, .limits = limits};
    td_list_init(&memory->accounts);
}

void td_account_open(td_account *account, td_memory *memory)
{
    *account = (td_account){.memory = memory};
    td_list_append(&memory->accounts, &account->link);
}

static td_block take_spare(td_account *account, int index)
{
    const td_block block = account->spares[index];

    account->spare_count--;
    account->stale_count -= index < account->stale_count;
    memmove(&account->spares[index], &account->spares[index + 1],
            (account->spare_count - index) * sizeof block);
    account->memory->spare -= block.size;
    return block;
}

static void release_oldest(td_account *account, int count)
{
    td_lane *lane = account->memory->lane;

    for (int i = 0; i < count; i++) {
        const td_block block = take_spare(account, 0);

        lane->backend->release(lane, block.data, block.size);
        account->memory->changed = true;
    }
}

void td_account_close(td_account *account)
{
    release_oldest(account, account->spare_count);
    td_list_remove(&account->link);
}

static void release_spares(td_memory *memory)
{
    TD_LIST_EACH (link, &memory->accounts) {
        td_account *account = TD_CONTAINER_OF(link, td_account, link);

        release_oldest(account, account->spare_count);
    }
}

void td_memory_tidy(td_memory *memory, bool idle)
{
    TD_LIST_EACH (link, &memory->accounts) {
        td_account *account = TD_CONTAINER_OF(link, td_account, link);

        release_oldest(account, account->stale_count);
        account->stale_count = account->spare_count;
    }
    memory->lane->backend->trim(memory->lane, memory->peak, idle);
    memory->peak = memory->used;
    memory->changed = true;
}

uint64_t td_block_size(uint64_t bytes)
{
    return TD_ROUND_UP(TD_MAX(bytes, 1), TD_BLOCK_ALIGNMENT);
}

static td_status check_quotas(const td_account *account, uint64_t size, td_error *error)
{
    const td_memory *memory = account->memory;

    if (account->used + size > memory->limits.client_memory &&
        memory->limits.client_memory < memory->limits.memory) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the call needs another %s and this connection holds %s; the limit is %s "
                       "(max_connection_tensor_memory)",
                       td_bytes_text(size).text, td_bytes_text(account->used).text,
                       td_bytes_text(memory->limits.client_memory).text);
    }
    if (memory->used + size > memory->limits.memory) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the call needs another %s and all connections hold %s; the limit is %s "
                       "(max_tensor_memory)",
                       td_bytes_text(size).text, td_bytes_text(memory->used).text,
                       td_bytes_text(memory->limits.memory).text);
    }
    return TD_OK;
}

static td_status allocate_new(td_memory *memory, void **data, size_t size, td_error *error)
{
    td_lane *lane = memory->lane;

    memory->changed = true;
    if (memory->used + memory->spare + size > memory->limits.memory) {
        release_spares(memory);
    }
    const td_status status = lane->backend->allocate(lane, data, size, error);
    if (status != TD_OUT_OF_MEMORY || memory->spare == 0) {
        return status;
    }
    release_spares(memory);
    return lane->backend->allocate(lane, data, size, error);
}

td_status td_block_allocate(td_block *block, td_account *account, uint64_t bytes, bool zeroed,
                            td_error *error)
{
    td_memory *memory = account->memory;
    const uint64_t size = td_block_size(bytes);
    const bool wants_new = zeroed && memory->lane->backend->is_host && size > MAX_CLEARED_BYTES;
    int spare = wants_new ? -1 : account->spare_count - 1;
    void *data;

    TD_TRY(check_quotas(account, size, error));
    while (spare >= 0 && account->spares[spare].size != size) {
        spare--;
    }
    if (spare < 0) {
        TD_TRY(allocate_new(memory, &data, size, error));
    } else {
        data = take_spare(account, spare).data;
    }
    *block = (td_block){data, size};
    account->used += size;
    memory->used += size;
    memory->peak = TD_MAX(memory->peak, memory->used);

    // This comes last, since a coroutine may pause in it.
    if (zeroed && spare >= 0 && memory->lane->backend->zero(memory->lane, data, size, error)) {
        td_block_free(block, account);
        return error->status;
    }
    return TD_OK;
}

void td_block_free(td_block *block, td_account *account)
{
    if (!block->data) {
        return;
    }
    if (account->spare_count == TD_MAX_SPARES) {
        release_oldest(account, 1);
    }
    account->spares[account->spare_count++] = *block;
    account->used -= block->size;
    account->memory->used -= block->size;
    account->memory->spare += block->size;
    *block = (td_block){0};
}
