// Measures turns, and moves bytes in pieces that fit them.
#include "engine/tensor/turn.h"

#include "engine/backend/cpu/pages.h"
#include "proto/core/alloc.h"

// Work on a GPU is only queued, so the clock cannot tell how much there is, and bytes stand in.
#define MAX_MICROSECONDS 250
#define MAX_COST ((uint64_t)128 << 20)
#define LAUNCH_COST (MAX_COST / 32)
#define BUS_COST 32 // of a byte between host and device

// A slice of long work on the host, and how many may follow each other while nothing else is due.
#define SLICE_MICROSECONDS 1000
#define MAX_SLICES 50

#define HOST_PIECE_BYTES ((size_t)8 << 20)
#define WORTH_PINNING_BYTES ((size_t)256 << 10)

void td_turn_init(td_turn *turn, td_lane *lane, int mark, uint64_t *pinned, td_bell *bell)
{
    *turn = (td_turn){.lane = lane, .mark = mark, .pinned = pinned, .bell = bell};
    td_list_init(&turn->tasks);
}

void td_turn_destroy(td_turn *turn)
{
    td_free(turn->deliveries);
}

void td_turn_begin(td_turn *turn, td_session *session, uint64_t number, bool is_contested)
{
    turn->session = session;
    turn->number = number;
    turn->is_contested = is_contested;
    turn->began = td_microseconds();
    turn->cost = 0;
    turn->seconds = 0;
    turn->staged = 0;
    turn->delivery_count = 0;
}

bool td_turn_is_over(const td_turn *turn)
{
    return turn->cost >= MAX_COST || turn->seconds >= turn->lane->backend->long_seconds ||
           turn->staged > TD_STAGING_BYTES - TD_TURN_MIN_ROOM ||
           td_microseconds() - turn->began > MAX_MICROSECONDS;
}

bool td_turn_run_slice(td_turn *turn, td_coroutine *work)
{
    td_coroutine_resume(work);
    for (int slices = 1; !td_coroutine_wait(work, SLICE_MICROSECONDS); slices++) {
        if (turn->is_contested || turn->bell->rung || slices == MAX_SLICES) {
            return td_coroutine_pause(work);
        }
    }
    return true;
}

void td_turn_charge(td_turn *turn, uint64_t bytes)
{
    turn->cost += TD_MAX(bytes, LAUNCH_COST);
}

void *td_turn_stage(td_turn *turn, size_t size)
{
    char *staged = turn->lane->staging + turn->mark * TD_STAGING_BYTES + turn->staged;

    turn->staged += TD_ROUND_UP(size, TD_BLOCK_ALIGNMENT);
    return staged;
}

td_status td_turn_deliver(td_turn *turn, void *to, const void *staged, size_t size, td_error *error)
{
    if (!td_reserve(&turn->deliveries, &turn->delivery_capacity, turn->delivery_count + 1,
                    sizeof(td_delivery))) {
        return td_fail_memory(error);
    }
    turn->deliveries[turn->delivery_count++] = (td_delivery){to, staged, size};
    return TD_OK;
}

void td_turn_make_deliveries(td_turn *turn)
{
    for (size_t i = 0; i < turn->delivery_count; i++) {
        const td_delivery *delivery = &turn->deliveries[i];

        td_copy_with_team(turn->lane->team, delivery->to, delivery->from, delivery->size);
    }
}

typedef struct {
    char *device;
    char *host;
    char *staged; // NULL if the device copies straight from or to the host's bytes
    size_t size;
} piece;

static piece take_piece(td_turn *turn, td_transfer *transfer)
{
    const size_t left = transfer->host.size - transfer->moved;
    piece next = {
        .device = transfer->device + transfer->moved,
        .host = (char *)transfer->host.data + transfer->moved,
    };

    if (turn->lane->backend->is_host) {
        next.size = TD_MIN(left, HOST_PIECE_BYTES);
    } else if (transfer->host.region && transfer->host.size >= WORTH_PINNING_BYTES) {
        next.size = td_region_pin(transfer->host.region, turn->lane, next.host, left, turn->pinned);
        transfer->holds_host |= next.size > 0;
    }
    if (next.size == 0) {
        next.size = TD_MIN(left, TD_STAGING_BYTES - turn->staged);
        next.staged = td_turn_stage(turn, next.size);
    }
    transfer->moved += next.size;
    td_turn_charge(turn, next.size * BUS_COST);
    return next;
}

td_status td_turn_upload(td_turn *turn, td_transfer *transfer, td_error *error)
{
    const piece next = take_piece(turn, transfer);

    if (next.staged) {
        td_copy_with_team(turn->lane->team, next.staged, next.host, next.size);
    }
    return turn->lane->backend->copy(turn->lane, next.device, next.staged ? next.staged : next.host,
                                     next.size, error);
}

td_status td_turn_download(td_turn *turn, td_transfer *transfer, td_error *error)
{
    const piece next = take_piece(turn, transfer);

    TD_TRY(turn->lane->backend->copy(turn->lane, next.staged ? next.staged : next.host, next.device,
                                     next.size, error));
    if (!next.staged) {
        return TD_OK;
    }
    transfer->holds_host = true;
    return td_turn_deliver(turn, next.host, next.staged, next.size, error);
}
