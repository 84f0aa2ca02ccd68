// The CPU's lane for tensors: host memory, and a team apart from the one that runs the models.
#include "engine/backend/cpu/host_memory.h"
#include "engine/backend/lane.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/lane.h"
#include "proto/core/alloc.h"

#define MAPPED_BYTES ((size_t)128 << 10)

typedef struct {
    td_lane base;
    td_cpu_lane kernels;
    uint64_t reserved;
} cpu_lane;

static td_status open_lane(td_lane **opened, const td_device *device, int threads, td_error *error)
{
    cpu_lane *lane = TD_NEW(cpu_lane, 1);

    (void)device;
    if (!lane) {
        return td_fail_memory(error);
    }
    if (td_team_start(&lane->base.team, threads, error) != TD_OK) {
        td_free(lane);
        return error->status;
    }
    lane->base.backend = &td_cpu_lane_backend;
    lane->kernels = (td_cpu_lane){
        .team = lane->base.team,
        .vector = td_best_vector_kernels(),
        .has_blas = td_blas_open() != NULL,
    };
    lane->base.speed = td_cpu_speed(lane->kernels.has_blas);
    *opened = &lane->base;
    return TD_OK;
}

static void close_lane(td_lane *lane)
{
    td_team_stop(lane->team);
    td_free(lane);
}

static void enter(td_lane *lane)
{
    (void)lane;
}

// The heap's own address is kept just before the aligned one.
static void *allocate_small(size_t size)
{
    char *start = td_alloc(1, size + TD_BLOCK_ALIGNMENT);

    if (!start) {
        return NULL;
    }
    void **block = (void **)(start + TD_BLOCK_ALIGNMENT - (uintptr_t)start % TD_BLOCK_ALIGNMENT);
    block[-1] = start;
    return block;
}

static td_status allocate(td_lane *lane, void **block, size_t size, td_error *error)
{
    *block = size < MAPPED_BYTES ? allocate_small(size) : td_map_host_memory(size);
    if (!*block) {
        return td_fail(error, TD_OUT_OF_MEMORY, "the host has no room for another %s",
                       td_bytes_text(size).text);
    }
    ((cpu_lane *)lane)->reserved += size;
    return TD_OK;
}

static void release(td_lane *lane, void *block, size_t size)
{
    ((cpu_lane *)lane)->reserved -= size;
    if (size < MAPPED_BYTES) {
        td_free(((void **)block)[-1]);
    } else {
        td_unmap_host_memory(block, size);
    }
}

static uint64_t reserved(td_lane *lane)
{
    return ((cpu_lane *)lane)->reserved;
}

// Released blocks have already gone back.
static void trim(td_lane *lane, uint64_t keep, bool idle)
{
    (void)lane;
    (void)keep;
    (void)idle;
}

static td_status copy(td_lane *lane, void *to, const void *from, size_t size, td_error *error)
{
    (void)error;
    td_copy_with_team(lane->team, to, from, size);
    return TD_OK;
}

static td_status zero(td_lane *lane, void *to, size_t size, td_error *error)
{
    return copy(lane, to, NULL, size, error);
}

static td_status run(td_lane *lane, td_op_call *call, td_error *error)
{
    call->cpu = &((cpu_lane *)lane)->kernels;
    return td_op_run_on_cpu(call, error);
}

const td_lane_backend td_cpu_lane_backend = {
    .is_host = true,
    .default_memory_share = 0.5,
    .long_seconds = 0.02,
    .open = open_lane,
    .close = close_lane,
    .enter = enter,
    .allocate = allocate,
    .release = release,
    .reserved = reserved,
    .trim = trim,
    .copy = copy,
    .zero = zero,
    .run = run,
};
