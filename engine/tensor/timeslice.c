// Measures timeslices, and moves bytes in pieces that fit them.
#include "engine/tensor/timeslice.h"

#include "engine/backend/cpu/host_memory.h"
#include "proto/core/alloc.h"

// Work on a GPU is only queued, so the clock cannot tell how much there is, and bytes stand in.
#define MAX_MICROSECONDS 250
#define MAX_COST ((uint64_t)128 << 20)
#define LAUNCH_COST (MAX_COST / 32)
#define BUS_COST 32 // of a byte between host and device

// How often the lane looks for other work while a coroutine runs, and after how many such periods
// it pauses that anyway.
#define PERIOD_MICROSECONDS 1000
#define MAX_PERIODS 50

#define HOST_PIECE_BYTES ((size_t)8 << 20)
#define WORTH_PINNING_BYTES ((size_t)256 << 10)

void td_timeslice_init(td_timeslice *timeslice, td_lane *lane, int mark, uint64_t *pinned,
                       td_wakeup *wakeup)
{
    *timeslice = (td_timeslice){.lane = lane, .mark = mark, .pinned = pinned, .wakeup = wakeup};
    td_list_init(&timeslice->tasks);
}

void td_timeslice_destroy(td_timeslice *timeslice)
{
    td_free(timeslice->copies);
}

void td_timeslice_begin(td_timeslice *timeslice, td_session *session, uint64_t number,
                        bool is_contested)
{
    timeslice->session = session;
    timeslice->number = number;
    timeslice->is_contested = is_contested;
    timeslice->began = td_microseconds();
    timeslice->cost = 0;
    timeslice->seconds = 0;
    timeslice->staged = 0;
    timeslice->copy_count = 0;
}

bool td_timeslice_is_over(const td_timeslice *timeslice)
{
    return timeslice->cost >= MAX_COST ||
           timeslice->seconds >= timeslice->lane->backend->long_seconds ||
           timeslice->staged > TD_STAGING_BYTES - TD_TIMESLICE_MIN_ROOM ||
           td_microseconds() - timeslice->began > MAX_MICROSECONDS;
}

bool td_timeslice_run_coroutine(td_timeslice *timeslice, td_coroutine *work)
{
    td_coroutine_resume(work);
    for (int periods = 1; !td_coroutine_wait(work, PERIOD_MICROSECONDS); periods++) {
        if (timeslice->is_contested || timeslice->wakeup->signalled || periods == MAX_PERIODS) {
            return td_coroutine_pause(work);
        }
    }
    return true;
}

void td_timeslice_charge(td_timeslice *timeslice, uint64_t bytes)
{
    timeslice->cost += TD_MAX(bytes, LAUNCH_COST);
}

void *td_timeslice_stage(td_timeslice *timeslice, size_t size)
{
    char *staged =
        timeslice->lane->staging + timeslice->mark * TD_STAGING_BYTES + timeslice->staged;

    timeslice->staged += TD_ROUND_UP(size, TD_BLOCK_ALIGNMENT);
    return staged;
}

td_status td_timeslice_copy_later(td_timeslice *timeslice, void *to, const void *staged,
                                  size_t size, td_error *error)
{
    if (!td_reserve(&timeslice->copies, &timeslice->copy_capacity, timeslice->copy_count + 1,
                    sizeof(td_staged_copy))) {
        return td_fail_memory(error);
    }
    timeslice->copies[timeslice->copy_count++] = (td_staged_copy){to, staged, size};
    return TD_OK;
}

void td_timeslice_copy_out(td_timeslice *timeslice)
{
    for (size_t i = 0; i < timeslice->copy_count; i++) {
        const td_staged_copy *copy = &timeslice->copies[i];

        td_copy_with_team(timeslice->lane->team, copy->to, copy->from, copy->size);
    }
}

typedef struct {
    char *device;
    char *host;
    char *staged; // NULL if the device copies straight from or to the host's bytes
    size_t size;
} piece;

static piece take_piece(td_timeslice *timeslice, td_transfer *transfer)
{
    const size_t left = transfer->host.size - transfer->moved;
    piece next = {
        .device = transfer->device + transfer->moved,
        .host = (char *)transfer->host.data + transfer->moved,
    };

    if (timeslice->lane->backend->is_host) {
        next.size = TD_MIN(left, HOST_PIECE_BYTES);
    } else if (transfer->host.region && transfer->host.size >= WORTH_PINNING_BYTES) {
        next.size = td_region_pin(transfer->host.region, timeslice->lane, next.host, left,
                                  timeslice->pinned);
        transfer->holds_host |= next.size > 0;
    }
    if (next.size == 0) {
        next.size = TD_MIN(left, TD_STAGING_BYTES - timeslice->staged);
        next.staged = td_timeslice_stage(timeslice, next.size);
    }
    transfer->moved += next.size;
    td_timeslice_charge(timeslice, next.size * BUS_COST);
    return next;
}

td_status td_timeslice_upload(td_timeslice *timeslice, td_transfer *transfer, td_error *error)
{
    const piece next = take_piece(timeslice, transfer);

    if (next.staged) {
        td_copy_with_team(timeslice->lane->team, next.staged, next.host, next.size);
    }
    return timeslice->lane->backend->copy(timeslice->lane, next.device,
                                          next.staged ? next.staged : next.host, next.size, error);
}

td_status td_timeslice_download(td_timeslice *timeslice, td_transfer *transfer, td_error *error)
{
    const piece next = take_piece(timeslice, transfer);

    TD_TRY(timeslice->lane->backend->copy(timeslice->lane, next.staged ? next.staged : next.host,
                                          next.device, next.size, error));
    if (!next.staged) {
        return TD_OK;
    }
    transfer->holds_host = true;
    return td_timeslice_copy_later(timeslice, next.host, next.staged, next.size, error);
}
