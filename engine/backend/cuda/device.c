// Finds and opens GPUs. The runtime API gives each its primary context, and no other is made.
#include <stdio.h>

#include "engine/backend/cuda/runner.h"
#include "engine/backend/lane.h"
#include "kernels/cuda/common/gemm.h"
#include "proto/core/alloc.h"

#define MIN_MAJOR 8

td_status td_cuda_count(int *count, td_error *error)
{
    int driver = 0;

    cudaDriverGetVersion(&driver);
    const cudaError_t code = cudaGetDeviceCount(count);
    if (driver == 0) {
        return td_fail(error, TD_DEVICE_ERROR, "no NVIDIA driver is installed");
    }
    if (code == cudaErrorInsufficientDriver) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the NVIDIA driver supports CUDA %d.%d, and this tensord needs %d",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    }
    if (code != cudaSuccess || *count == 0) {
        return td_fail(error, TD_DEVICE_ERROR, "no GPU was found: %s", cudaGetErrorString(code));
    }
    return TD_OK;
}

td_status td_cuda_check_age(int ordinal, td_error *error)
{
    int major;
    int minor;

    TD_CUDA_TRY(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal));
    TD_CUDA_TRY(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal));
    if (major < MIN_MAJOR) {
        return td_fail(error, TD_UNSUPPORTED,
                       "cuda:%d has compute capability %d.%d, and tensord needs %d.0", ordinal,
                       major, minor, MIN_MAJOR);
    }
    return TD_OK;
}

static td_status open_lane(td_cuda_lane *lane, int priority, td_error *error)
{
    TD_CUDA_TRY(cudaStreamCreateWithPriority(&lane->stream, cudaStreamNonBlocking, priority));
    return td_gemm_open(&lane->gemm, error);
}

static void close_lane(const td_cuda_lane *lane)
{
    if (lane->gemm) {
        td_gemm_close(lane->gemm);
    }
    if (lane->stream) {
        cudaStreamDestroy(lane->stream);
    }
}

// The lane for loading lasts as long as the device, since closing cuBLASLt waits for all its work.
static td_status start(td_cuda_device *device, td_error *error)
{
    td_cuda_lane *lane = &device->lane;
    struct cudaDeviceProp properties;
    size_t free_memory;
    size_t memory;
    int lowest;
    int highest;

    TD_CUDA_TRY(cudaSetDevice(device->ordinal));
    TD_CUDA_TRY(cudaGetDeviceProperties(&properties, device->ordinal));
    snprintf(device->base.description, sizeof device->base.description, "%s", properties.name);
    lane->multiprocessors = properties.multiProcessorCount;
    lane->shared_memory = properties.sharedMemPerBlockOptin;
    TD_CUDA_TRY(td_cuda_has_dependent_launch(&lane->dependent_launch));
    TD_CUDA_TRY(td_cuda_has_wide_products(&lane->wide_products));
    TD_CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    device->loading = *lane;
    TD_TRY(open_lane(lane, highest, error));
    TD_TRY(open_lane(&device->loading, lowest, error));
    TD_CUDA_TRY(cudaMemGetInfo(&free_memory, &memory));
    device->base.memory = memory;
    device->base.free_memory = free_memory;
    return TD_OK;
}

static void close_device(td_device *base)
{
    td_cuda_device *device = (td_cuda_device *)base;

    cudaSetDevice(device->ordinal);
    cudaFreeHost(device->staging);
    close_lane(&device->loading);
    close_lane(&device->lane);
    td_free(device);
}

static td_status open_device(td_device **opened, int ordinal, int threads, td_error *error)
{
    td_cuda_device *device = TD_NEW(td_cuda_device, 1);

    (void)threads;
    if (!device) {
        return td_fail_memory(error);
    }
    device->base.backend = &td_cuda_backend;
    device->ordinal = ordinal;
    snprintf(device->base.name, sizeof device->base.name, "cuda:%d", ordinal);
    if (start(device, error) != TD_OK) {
        close_device(&device->base);
        return td_error_prefix(error, "cuda:%d", ordinal);
    }
    *opened = &device->base;
    return TD_OK;
}

// A device that cannot tell has failed, which the next allocation reports.
static uint64_t free_memory_now(const td_device *base)
{
    size_t free_memory;
    size_t memory;

    cudaSetDevice(((const td_cuda_device *)base)->ordinal);
    return cudaMemGetInfo(&free_memory, &memory) == cudaSuccess ? free_memory : base->free_memory;
}

static td_model_view view(const td_runner *base)
{
    const td_cuda_runner *runner = (const td_cuda_runner *)base;
    td_model_view result = td_model_view_of(runner->model, runner->weights);

    result.plan = runner->pass_plan;
    return result;
}

static td_kernel_choice choice(const td_runner *base, size_t op, int rows)
{
    const td_cuda_runner *runner = (const td_cuda_runner *)base;
    const bool is_head = runner->model->ops[op].kind == TD_STEP_HEAD;
    const td_cuda_bucket_plan *bucket =
        td_cuda_plan_for(runner->plan, is_head ? TD_MIN(rows, TD_CUDA_HEAD_ROWS) : rows);

    return (td_kernel_choice){bucket->choices[op].kernel->name, bucket->choices[op].norms_first,
                              rows > bucket->rows ? INT32_MAX : bucket->rows};
}

const td_backend td_cuda_backend = {
    .steps_in_flight = TD_MAX_STEPS_IN_FLIGHT,
    .default_slots = 256,
    .default_rows = 33 * 256,         // its tiles fill 132 multiprocessors
    .default_encoder_rows = 44 * 256, // its tiles, and those of its half, fill 132 multiprocessors
    .default_kv_share = 0.5,
    .draft_costs = {.row = 0.02f, .drafting = 0.5f, .position = 0.0005f},
    .lane = &td_cuda_lane_backend,
    .open = open_device,
    .close = close_device,
    .free_memory = free_memory_now,
    .allocate_kv = td_cuda_allocate_kv,
    .free_kv = td_cuda_free_kv,
    .load = td_cuda_load,
    .unload = td_cuda_unload,
    .view = view,
    .choice = choice,
    .load_unet = td_cuda_load_unet,
    .unload_unet = td_cuda_unload_unet,
    .admit = td_cuda_admit,
    .amend = td_cuda_amend,
    .launch = td_cuda_launch,
    .finish = td_cuda_finish,
};
