// A turn is a short stretch of one client's work on a lane, and all its traffic with the host.
//
// It has a piece of the lane's staging memory to itself, and ends with one mark, however many small
// ops it holds. When the device reaches the mark, the turn lands: staged results go where they
// belong, and the tasks that waited for them finish. All on the lane's thread.
#ifndef TD_TENSOR_TURN_H
#define TD_TENSOR_TURN_H

#include "engine/tensor/mailbox.h"
#include "engine/tensor/region.h"
#include "kernels/cpu/coroutine.h"

// A turn that is not over has this much staging memory left.
#define TD_TURN_MIN_ROOM ((size_t)128 << 10)

// A copy from staging memory, to be made on landing.
typedef struct {
    void *to;
    const void *from;
    size_t size;
} td_delivery;

typedef struct {
    td_lane *lane;
    int mark;
    uint64_t *pinned; // counts the bytes of regions that it pins
    td_bell *bell;    // of the lane's thread

    td_session *session;
    uint64_t number;   // that the lane's count of landed turns reaches with this one
    bool is_contested; // other clients have work
    td_link tasks;     // that finish on landing
    int64_t began;
    uint64_t cost;
    double seconds; // that its ops should take
    size_t staged;
    td_delivery *deliveries;
    size_t delivery_count;
    size_t delivery_capacity;
} td_turn;

void td_turn_init(td_turn *turn, td_lane *lane, int mark, uint64_t *pinned, td_bell *bell);
void td_turn_destroy(td_turn *turn);

void td_turn_begin(td_turn *turn, td_session *session, uint64_t number, bool is_contested);
bool td_turn_is_over(const td_turn *turn);

// Gives the rest of the turn to long work on the host. Returns whether that has ended.
bool td_turn_run_slice(td_turn *turn, td_coroutine *work);

// Notes that work was queued which reads and writes this many bytes of device memory.
void td_turn_charge(td_turn *turn, uint64_t bytes);

// Memory that both the host and the device can use until the turn lands. It must fit.
void *td_turn_stage(td_turn *turn, size_t size);
td_status td_turn_deliver(td_turn *turn, void *to, const void *staged, size_t size,
                          td_error *error);
void td_turn_make_deliveries(td_turn *turn);

// Bytes on their way between the host and the device.
typedef struct {
    char *device;
    td_host_bytes host;
    size_t moved;
    bool holds_host; // the host's bytes are in use until the turn lands
} td_transfer;

// Each moves the next piece.
td_status td_turn_upload(td_turn *turn, td_transfer *transfer, td_error *error);
td_status td_turn_download(td_turn *turn, td_transfer *transfer, td_error *error);

#endif
