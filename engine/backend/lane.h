// A device's second lane, which runs tensor ops and copies beside the model's steps.
//
// Work runs in the order in which it was queued. One thread uses a lane, after calling `enter`.
#ifndef TD_BACKEND_LANE_H
#define TD_BACKEND_LANE_H

#include "engine/backend/backend.h"
#include "kernels/cpu/team.h"
#include "kernels/ops/cost.h"

#define TD_LANE_MARKS 16
#define TD_STAGING_BYTES ((size_t)2 << 20)
#define TD_BLOCK_ALIGNMENT 256

// Each back end's own lane begins with this.
typedef struct {
    const td_lane_backend *backend;
    td_team *team; // for copies on the host
    char *staging; // [TD_LANE_MARKS, TD_STAGING_BYTES], pinned; kernels can read and write it
    td_device_speed speed;
    double max_op_seconds; // by estimate, or 0 for no limit. Its user sets this
} td_lane;

// Work that was captured, to be queued again as a whole.
typedef struct td_recording td_recording;

typedef td_status td_lane_work(void *context, td_error *error);

struct td_lane_backend {
    // Such a lane has done its work when a call returns. It has no staging, and nothing after
    // `run`.
    bool is_host;
    double default_memory_share; // of the memory that the models leave free

    // Work that is estimated to take more is long. The host runs that in slices. A GPU is given no
    // more while it has that much to do.
    double long_seconds;

    td_status (*open)(td_lane **lane, const td_device *device, int threads, td_error *error);
    void (*close)(td_lane *lane);
    void (*enter)(td_lane *lane);

    // A new block is zeros. One that is released stays valid for the work queued before.
    td_status (*allocate)(td_lane *lane, void **block, size_t size, td_error *error);
    void (*release)(td_lane *lane, void *block, size_t size);
    uint64_t (*reserved)(td_lane *lane);

    // Gives unused memory back to the device, down to `keep` bytes. It may wait for an idle lane.
    void (*trim)(td_lane *lane, uint64_t keep, bool idle);

    // Each side is on the device, or in pinned memory.
    td_status (*copy)(td_lane *lane, void *to, const void *from, size_t size, td_error *error);
    td_status (*zero)(td_lane *lane, void *to, size_t size, td_error *error);
    td_status (*run)(td_lane *lane, td_op_call *call, td_error *error);

    // A mark is reached when the work queued before it has ended.
    td_status (*mark)(td_lane *lane, int mark, td_error *error);
    td_status (*poll)(td_lane *lane, int mark, bool *reached, td_error *error);

    // Fails if the device can run nothing more. Any other failure concerns one call alone.
    td_status (*check)(td_lane *lane, td_error *error);

    // No copy may span two pinned ranges, or be unfinished when its range is unpinned.
    bool (*pin)(td_lane *lane, void *host, size_t size);
    void (*unpin)(td_lane *lane, void *host);

    // Records what `work` queues, and runs none of it. A recording may be forgotten while it runs.
    td_status (*capture)(td_lane *lane, td_recording **recording, td_lane_work *work, void *context,
                         td_error *error);
    td_status (*replay)(td_lane *lane, td_recording *recording, td_error *error);
    void (*forget)(td_recording *recording);
};

extern const td_lane_backend td_cpu_lane_backend;

#if TD_WITH_CUDA
extern const td_lane_backend td_cuda_lane_backend;
#endif

#endif
