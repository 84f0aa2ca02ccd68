// A timeslice is a short stretch of one client's work on a lane, and all its traffic with the host.
//
// It has a piece of the lane's staging memory to itself, and ends with one mark, however many small
// ops it holds. When the device reaches the mark, the timeslice completes: staged results go where
// they belong, and the tasks that waited for them finish. All on the lane's thread.
#ifndef TD_TENSOR_TIMESLICE_H
#define TD_TENSOR_TIMESLICE_H

#include "engine/tensor/memory/region.h"
#include "engine/tensor/wakeup.h"
#include "kernels/cpu/coroutine.h"

// A timeslice that is not over has this much staging memory left.
#define TD_TIMESLICE_MIN_ROOM ((size_t)128 << 10)

// A copy from staging memory, to be made on completion.
typedef struct {
    void *to;
    const void *from;
    size_t size;
} td_staged_copy;

typedef struct {
    td_lane *lane;
    int mark;
    uint64_t *pinned;  // counts the bytes of regions that it pins
    td_wakeup *wakeup; // of the lane's thread

    td_session *session;
    uint64_t number;   // that the lane's count of completed timeslices reaches with this one
    bool is_contested; // other clients have work
    td_link tasks;     // that finish on completion
    int64_t began;
    uint64_t cost;
    double seconds; // that its ops should take
    size_t staged;
    td_staged_copy *copies;
    size_t copy_count;
    size_t copy_capacity;
} td_timeslice;

void td_timeslice_init(td_timeslice *timeslice, td_lane *lane, int mark, uint64_t *pinned,
                       td_wakeup *wakeup);
void td_timeslice_destroy(td_timeslice *timeslice);

void td_timeslice_begin(td_timeslice *timeslice, td_session *session, uint64_t number,
                        bool is_contested);
bool td_timeslice_is_over(const td_timeslice *timeslice);

// Gives the rest of the timeslice to long work on the host. Returns whether that has ended.
bool td_timeslice_run_coroutine(td_timeslice *timeslice, td_coroutine *work);

// Notes that work was queued which reads and writes this many bytes of device memory.
void td_timeslice_charge(td_timeslice *timeslice, uint64_t bytes);

// Memory that both the host and the device can use until the timeslice completes. It must fit.
void *td_timeslice_stage(td_timeslice *timeslice, size_t size);
td_status td_timeslice_copy_later(td_timeslice *timeslice, void *to, const void *staged,
                                  size_t size, td_error *error);
void td_timeslice_copy_out(td_timeslice *timeslice);

// Bytes on their way between the host and the device.
typedef struct {
    char *device;
    td_host_bytes host;
    size_t moved;
    bool holds_host; // the host's bytes are in use until the timeslice completes
} td_transfer;

// Each moves the next piece.
td_status td_timeslice_upload(td_timeslice *timeslice, td_transfer *transfer, td_error *error);
td_status td_timeslice_download(td_timeslice *timeslice, td_transfer *transfer, td_error *error);

#endif
