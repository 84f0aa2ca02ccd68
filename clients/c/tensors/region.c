// Makes sealed memfds, and hands them to the daemon.
#include "clients/c/tensors/region.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clients/c/client.h"
#include "clients/c/errors.h"
#include "clients/c/tensors/tensor.h"
#include "proto/core/alloc.h"

// Returns -1 if the system will not make one.
static int make_memfd(size_t size)
{
    const int memfd = memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (memfd >= 0 &&
        (ftruncate(memfd, (off_t)size) < 0 || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)) {
        close(memfd);
        return -1;
    }
    return memfd;
}

static void withdraw(tensord_client *client, const char *name)
{
    td_record args = td_pack_record(td_client_request(client, "region_free"));
    tensord_call *call;

    td_pack_string(td_pack_key(&args, "name"), name);
    if (td_client_commit(&call, client, true, NULL) == TENSORD_OK) {
        td_call_dismiss(call);
        td_channel_write(&client->channel);
    }
}

// Takes the memfd. The region keeps its name only if the daemon accepts it.
static tensord_status offer(td_share *region, tensord_client *client, int memfd,
                            tensord_error *error)
{
    tensord_call *call = NULL;

    snprintf(region->name, sizeof region->name, "~%" PRIu64, client->regions.made++);
    tensord_status status = td_client_flush(client, error); // as it needs a write of its own
    if (status == TENSORD_OK) {
        td_record args = td_pack_record(td_client_request(client, "region_define"));
        td_pack_string(td_pack_key(&args, "name"), region->name);
        status = td_client_commit(&call, client, true, error);
    }
    if (status != TENSORD_OK) {
        close(memfd);
        return status;
    }

    client->channel.descriptor = memfd;
    status = td_call_ref_wait(td_call_ref_of(call), error);
    if (status != TENSORD_OK) {
        withdraw(client, region->name);
    } else if (tensord_wait(NULL, call, NULL) != TENSORD_OK) {
        region->name[0] = '\0';
    }
    td_call_dismiss(call);
    return status;
}

tensord_status tensord_share(void **memory, tensord_client *client, size_t size,
                             tensord_error *error)
{
    td_shares *regions = &client->regions;
    td_share region = {.size = TD_MAX(size, 1)};

    *memory = NULL;
    if (regions->may_share) {
        TD_CLIENT_TRY(td_tensor_fetch_limits(client, error));
    }
    if (!td_reserve(&regions->items, &regions->capacity, regions->count + 1, sizeof region)) {
        return td_client_fail_memory(error);
    }
    const int memfd = regions->may_share ? make_memfd(region.size) : -1;
    region.memory = mmap(NULL, region.size, PROT_READ | PROT_WRITE,
                         memfd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, memfd, 0);
    if (region.memory == MAP_FAILED) {
        td_client_error_set(error, TENSORD_OUT_OF_MEMORY, "cannot map %s of memory: %s",
                            td_bytes_text(size).text, strerror(errno));
        if (memfd >= 0) {
            close(memfd);
        }
        return TENSORD_OUT_OF_MEMORY;
    }

    const tensord_status status = memfd < 0 ? TENSORD_OK : offer(&region, client, memfd, error);
    if (status != TENSORD_OK) {
        munmap(region.memory, region.size);
        return status;
    }
    regions->items[regions->count++] = region;
    *memory = region.memory;
    return TENSORD_OK;
}

void tensord_unshare(tensord_client *client, void *memory)
{
    td_shares *regions = &client->regions;

    for (size_t i = 0; i < regions->count; i++) {
        td_share *region = &regions->items[i];
        if (region->memory == memory) {
            if (region->name[0]) {
                withdraw(client, region->name);
            }
            munmap(region->memory, region->size);
            *region = regions->items[--regions->count];
            return;
        }
    }
}

// The program's blocks become ordinary memory, and staging starts anew.
void tensord_accept_loss(tensord_client *client)
{
    td_shares *regions = &client->regions;

    if (!tensord_tensors_lost(client)) {
        return;
    }
    for (size_t i = 0; i < regions->count; i++) {
        regions->items[i].name[0] = '\0';
    }
    tensord_unshare(client, regions->staging);
    regions->staging = NULL;
    regions->has_tried_staging = false;
    client->call_limit = 0;
    client->uncollected.status = TENSORD_OK;
    client->loss.status = TENSORD_OK;
}

bool td_shares_find(td_payload *span, const td_shares *regions, const void *data, size_t size)
{
    for (size_t i = 0; i < regions->count; i++) {
        const td_share *region = &regions->items[i];
        const uintptr_t offset = (uintptr_t)data - (uintptr_t)region->memory;
        if (region->name[0] && offset < region->size && size <= region->size - offset) {
            *span = (td_payload){
                .form = TD_PAYLOAD_SHARED,
                .size = size,
                .region = {region->name, strlen(region->name)},
                .offset = offset,
            };
            return true;
        }
    }
    return false;
}

tensord_status td_shares_stage(tensord_client *client, size_t size, tensord_error *error)
{
    td_shares *regions = &client->regions;
    void *memory;

    if (regions->has_tried_staging) {
        return TENSORD_OK;
    }
    TD_CLIENT_TRY(tensord_share(&memory, client, size, error));
    regions->has_tried_staging = true;
    if (td_shares_find(&(td_payload){0}, regions, memory, size)) {
        regions->staging = memory;
    } else {
        tensord_unshare(client, memory);
    }
    return TENSORD_OK;
}
