// Opens a lane on each device, chooses its limits, and starts and stops its thread.
#include <sys/random.h>
#include <unistd.h>

#include "engine/tensor/service.h"
#include "proto/core/alloc.h"

#define DEFAULT_CLIENT_SHARE 0.75
#define DEFAULT_NAMES (1 << 16)
#define DEFAULT_NODES (1 << 16)
#define DEFAULT_METADATA ((uint64_t)1 << 30)
#define DEFAULT_OP_MS 5000
#define SETTLE_NAP_MICROSECONDS 200

static td_tensor_limits choose_limits(const td_worker *host, td_tensor_limits given)
{
    uint64_t free_memory = host->device->free_memory;

    free_memory -= TD_MIN(free_memory, host->kv_memory + host->weight_memory);

    const double share = (double)free_memory * host->device->backend->lane->default_memory_share;
    const uint64_t memory = given.memory ? given.memory : (uint64_t)share;
    const uint64_t client_memory =
        given.client_memory ? given.client_memory
                            : (uint64_t)(TD_MAX(share, (double)memory) * DEFAULT_CLIENT_SHARE);

    return (td_tensor_limits){
        .memory = memory,
        .client_memory = TD_MIN(client_memory, memory),
        .names = given.names ? given.names : DEFAULT_NAMES,
        .nodes = given.nodes ? given.nodes : DEFAULT_NODES,
        .metadata = given.metadata ? given.metadata : DEFAULT_METADATA,
        .op_ms = given.op_ms ? given.op_ms : DEFAULT_OP_MS,
    };
}

static td_status open_device(td_tensor_device *device, const td_worker *host, int threads,
                             td_tensor_limits limits, td_error *error)
{
    const td_backend *backend = host->device->backend;

    if (getrandom(&device->random, sizeof device->random, 0) < 0) {
        return td_fail(error, TD_INTERNAL, "the system gives no random bytes");
    }
    TD_TRY(backend->lane->open(&device->lane, host->device, threads, error));
    device->deterministic = host->device->deterministic;
    td_memory_init(&device->memory, device->lane, choose_limits(host, limits));
    if (!backend->lane->is_host) {
        device->lane->max_op_seconds = (double)device->memory.limits.op_ms / 1000;
    }
    device->info.pinned_memory = device->lane->staging ? TD_LANE_MARKS * TD_STAGING_BYTES : 0;
    return TD_OK;
}

static td_status start_worker(td_tensor_worker *worker, const td_worker *host, int threads,
                              td_tensor_limits limits, td_error *error)
{
    td_tensor_device *device = &worker->device;

    worker->device_name = host->device->name;
    td_wakeup_init(&worker->wakeup);
    td_results_init(&device->results, &worker->wakeup);
    td_list_init(&worker->sessions);
    td_list_init(&worker->line);
    td_list_init(&worker->finished);
    TD_TRY(open_device(device, host, threads, limits, error));
    for (int i = 0; i < TD_LANE_MARKS; i++) {
        td_timeslice_init(&worker->timeslices[i], device->lane, i, &device->info.pinned_memory,
                          &worker->wakeup);
    }
    worker->gauges.pinned_memory = device->info.pinned_memory;
    worker->started = pthread_create(&worker->thread, NULL, td_tensor_worker_run, worker) == 0;
    return worker->started ? TD_OK
                           : td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for tensors");
}

static void stop_worker(td_tensor_worker *worker)
{
    td_tensor_device *device = &worker->device;

    if (worker->started) {
        worker->closing = true;
        td_wakeup_signal(&worker->wakeup);
        pthread_join(worker->thread, NULL);
    }
    for (int i = 0; i < TD_LANE_MARKS; i++) {
        td_timeslice_destroy(&worker->timeslices[i]);
    }
    if (device->lane) {
        device->lane->backend->close(device->lane);
    }
    td_results_tidy(&device->results, true);
    td_wakeup_destroy(&worker->wakeup);
}

td_status td_tensor_service_start(td_tensor_service *service, const td_pool *pool,
                                  const td_engine_config *config, td_error *error)
{
    td_list_init(&service->collected);
    service->metadata.limit = choose_limits(pool->workers, config->tensors).metadata;
    service->news.wake = config->wake;
    service->news.wake_context = config->wake_context;
    service->workers = TD_NEW(td_tensor_worker, pool->worker_count);
    if (!service->workers) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < pool->worker_count; i++) {
        td_tensor_worker *worker = &service->workers[service->worker_count++];

        worker->news = &service->news;
        worker->device.index = i;
        worker->device.metadata = &service->metadata;
        if (start_worker(worker, &pool->workers[i], pool->threads, config->tensors, error)) {
            return td_error_prefix(error, "%s", worker->device_name);
        }
    }
    return TD_OK;
}

void td_tensor_service_stop(td_tensor_service *service)
{
    td_tensor_end_all_clients(service);
    for (size_t i = 0; i < service->worker_count; i++) {
        stop_worker(&service->workers[i]);
    }
    td_free(service->workers);
}

void td_tensor_service_settle(const td_tensor_service *service)
{
    for (size_t i = 0; i < service->worker_count; i++) {
        const td_tensor_gauges *gauges = &service->workers[i].gauges;
        const uint64_t queued = gauges->timeslices_queued;

        while (gauges->timeslices_completed < queued) {
            usleep(SETTLE_NAP_MICROSECONDS);
        }
    }
}

td_tensor_info td_tensor_service_info(td_tensor_service *service, size_t device)
{
    const td_tensor_worker *worker = &service->workers[device];

    return (td_tensor_info){
        .limits = worker->device.memory.limits,
        .memory_used = worker->gauges.memory_used,
        .memory_reserved = worker->gauges.memory_reserved,
        .pinned_memory = worker->gauges.pinned_memory,
        .metadata_memory = worker->gauges.metadata_memory,
        .tensors = worker->gauges.tensors,
        .graphs = worker->gauges.graphs,
        .clients = worker->gauges.clients,
        .ops = worker->gauges.ops,
        .graph_captures = worker->gauges.graph_captures,
    };
}

const td_error *td_tensor_service_failure(td_tensor_service *service)
{
    for (size_t i = 0; i < service->worker_count; i++) {
        if (service->workers[i].gauges.failed) {
            return &service->workers[i].failure;
        }
    }
    return NULL;
}
