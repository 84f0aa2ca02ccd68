// A GPU's lane for tensors: a stream of the lowest priority, and memory in its order.
#include <sys/mman.h>

#include "engine/backend/cuda/runner.h"
#include "engine/backend/lane.h"
#include "kernels/cuda/common/capture.h"
#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/common/stream_memory.h"
#include "kernels/cuda/images/images.h"
#include "proto/core/alloc.h"

// Enough to stage bytes faster than a socket delivers them.
#define MAX_COPY_THREADS 4

typedef struct {
    td_lane base;
    int ordinal;
    td_cuda_lane kernels;
    td_stream_memory memory;
    uint64_t allocated; // bytes
    cudaEvent_t marks[TD_LANE_MARKS];
} cuda_lane;

static cudaStream_t stream_of(td_lane *lane)
{
    return ((cuda_lane *)lane)->kernels.stream;
}

// The runtime keeps a thread's last error until it is read, and the next launch would report it.
static td_status outcome(cudaError_t code, const char *what, td_error *error)
{
    if (code == cudaSuccess) {
        return TD_OK;
    }
    cudaGetLastError();
    return td_cuda_fail(error, code, what);
}

// The lane has a pool of its own, which keeps what is freed until it is trimmed.
static td_status open_memory(cuda_lane *lane, td_error *error)
{
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = lane->ordinal},
    };
    td_stream_memory *memory = &lane->memory;
    uint64_t never = UINT64_MAX;

    TD_CUDA_TRY(td_stream_memory_init(memory, lane->kernels.stream));
    if (memory->has_pools) {
        TD_CUDA_TRY(cudaMemPoolCreate(&memory->pool, &properties));
        TD_CUDA_TRY(cudaMemPoolSetAttribute(memory->pool, cudaMemPoolAttrReleaseThreshold, &never));
    }
    return TD_OK;
}

static td_status start(cuda_lane *lane, size_t conv_workspace, int threads, td_error *error)
{
    int lowest;
    int double_ratio;

    TD_CUDA_TRY(cudaSetDevice(lane->ordinal));
    TD_CUDA_TRY(cudaDeviceGetAttribute(&double_ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio,
                                       lane->ordinal));
    lane->base.speed = td_gpu_speed(lane->kernels.multiprocessors, TD_MAX(double_ratio, 2));
    TD_CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, NULL));
    TD_CUDA_TRY(cudaStreamCreateWithPriority(&lane->kernels.stream, cudaStreamNonBlocking, lowest));
    TD_TRY(td_gemm_open(&lane->kernels.gemm, error));
    TD_TRY(td_cuda_images_open(&lane->kernels.images, conv_workspace, error));
    TD_TRY(open_memory(lane, error));
    TD_CUDA_TRY(cudaMallocHost((void **)&lane->base.staging, TD_LANE_MARKS * TD_STAGING_BYTES));
    for (int i = 0; i < TD_LANE_MARKS; i++) {
        TD_CUDA_TRY(cudaEventCreateWithFlags(&lane->marks[i], cudaEventDisableTiming));
    }
    return td_team_start(&lane->base.team, TD_MIN(threads, MAX_COPY_THREADS), error);
}

static void close_lane(td_lane *base)
{
    cuda_lane *lane = (cuda_lane *)base;

    cudaSetDevice(lane->ordinal);
    if (lane->kernels.stream) {
        cudaStreamSynchronize(lane->kernels.stream);
        if (lane->kernels.images) {
            td_cuda_images_close(lane->kernels.images);
        }
        cudaStreamDestroy(lane->kernels.stream);
    }
    for (int i = 0; i < TD_LANE_MARKS && lane->marks[i]; i++) {
        cudaEventDestroy(lane->marks[i]);
    }
    if (lane->memory.pool) {
        cudaMemPoolDestroy(lane->memory.pool);
    }
    if (lane->kernels.gemm) {
        td_gemm_close(lane->kernels.gemm);
    }
    if (base->team) {
        td_team_stop(base->team);
    }
    cudaFreeHost(base->staging);
    td_free(lane);
}

static td_status open_lane(td_lane **opened, const td_device *base, int threads, td_error *error)
{
    const td_cuda_device *device = (const td_cuda_device *)base;
    cuda_lane *lane = TD_NEW(cuda_lane, 1);

    if (!lane) {
        return td_fail_memory(error);
    }
    lane->base.backend = &td_cuda_lane_backend;
    lane->ordinal = device->ordinal;
    lane->kernels = device->lane;
    lane->kernels.stream = NULL;
    lane->kernels.gemm = NULL;
    if (start(lane, base->conv_workspace, threads, error) != TD_OK) {
        close_lane(&lane->base);
        return error->status;
    }
    *opened = &lane->base;
    return TD_OK;
}

static void enter(td_lane *lane)
{
    cudaSetDevice(((cuda_lane *)lane)->ordinal);
}

// ---- Memory ----

static td_status zero(td_lane *lane, void *to, size_t size, td_error *error)
{
    return outcome(cudaMemsetAsync(to, 0, size, stream_of(lane)), "cudaMemsetAsync", error);
}

static void release(td_lane *base, void *block, size_t size)
{
    cuda_lane *lane = (cuda_lane *)base;

    td_stream_free(&lane->memory, block);
    lane->allocated -= size;
}

static td_status allocate(td_lane *base, void **block, size_t size, td_error *error)
{
    cuda_lane *lane = (cuda_lane *)base;
    const cudaError_t code = td_stream_allocate(&lane->memory, block, size);

    if (code == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return td_fail(error, TD_OUT_OF_MEMORY, "the GPU has no room for another %s",
                       td_bytes_text(size).text);
    }
    TD_TRY(outcome(code, "an allocation", error));
    lane->allocated += size;
    if (zero(base, *block, size, error) != TD_OK) {
        release(base, *block, size);
        return error->status;
    }
    return TD_OK;
}

static uint64_t reserved(td_lane *base)
{
    const cuda_lane *lane = (cuda_lane *)base;
    uint64_t bytes = lane->allocated;

    if (lane->memory.pool) {
        cudaMemPoolGetAttribute(lane->memory.pool, cudaMemPoolAttrReservedMemCurrent, &bytes);
    }
    return bytes;
}

// The pool holds on to a freed block until the host has seen the stream pass its release.
static void trim(td_lane *lane, uint64_t keep, bool idle)
{
    cudaMemPool_t pool = ((cuda_lane *)lane)->memory.pool;

    if (!pool) {
        return;
    }
    if (idle) {
        cudaStreamSynchronize(stream_of(lane));
    }
    cudaMemPoolTrimTo(pool, keep);
}

// The model's steps wait while the driver pins, so the slow part, the page faults, comes first.
static bool pin(td_lane *lane, void *host, size_t size)
{
    (void)lane;
    madvise(host, size, MADV_POPULATE_WRITE);

    const bool pinned = cudaHostRegister(host, size, cudaHostRegisterDefault) == cudaSuccess;
    cudaGetLastError();
    return pinned;
}

static void unpin(td_lane *lane, void *host)
{
    (void)lane;
    cudaHostUnregister(host);
}

// ---- Work ----

static td_status copy(td_lane *lane, void *to, const void *from, size_t size, td_error *error)
{
    return outcome(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream_of(lane)),
                   "cudaMemcpyAsync", error);
}

static td_status run(td_lane *lane, td_op_call *call, td_error *error)
{
    call->cuda = &((cuda_lane *)lane)->kernels;

    td_plain_time *plain = &call->cuda->images->plain_time;
    *plain = (td_plain_time){&lane->speed, .limit = lane->max_op_seconds};

    const td_status status = td_op_run_on_cuda(call, error);
    call->seconds = TD_MAX(call->seconds, plain->seconds);
    return status;
}

static td_status mark(td_lane *lane, int index, td_error *error)
{
    return outcome(cudaEventRecord(((cuda_lane *)lane)->marks[index], stream_of(lane)),
                   "cudaEventRecord", error);
}

static td_status poll(td_lane *lane, int index, bool *reached, td_error *error)
{
    const cudaError_t code = cudaEventQuery(((cuda_lane *)lane)->marks[index]);

    *reached = code == cudaSuccess;
    return code == cudaErrorNotReady ? TD_OK : outcome(code, "a tensor op", error);
}

// Only a sticky error comes back from every later call.
static td_status check(td_lane *lane, td_error *error)
{
    const cudaError_t code = cudaStreamQuery(stream_of(lane));

    return code == cudaErrorNotReady ? TD_OK : outcome(code, "a tensor op", error);
}

static td_status capture(td_lane *lane, td_recording **recording, td_lane_work *work, void *context,
                         td_error *error)
{
    cudaGraphExec_t executable;

    TD_TRY(td_cuda_capture(&executable, stream_of(lane), work, context, error));
    *recording = (td_recording *)executable;
    return TD_OK;
}

static td_status replay(td_lane *lane, td_recording *recording, td_error *error)
{
    return outcome(cudaGraphLaunch((cudaGraphExec_t)recording, stream_of(lane)), "cudaGraphLaunch",
                   error);
}

static void forget(td_recording *recording)
{
    cudaGraphExecDestroy((cudaGraphExec_t)recording);
}

const td_lane_backend td_cuda_lane_backend = {
    .default_memory_share = 0.9,
    .long_seconds = 0.25,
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
    .mark = mark,
    .poll = poll,
    .check = check,
    .pin = pin,
    .unpin = unpin,
    .capture = capture,
    .replay = replay,
    .forget = forget,
};
