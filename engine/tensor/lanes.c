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

static td_status open_workshop(td_workshop *workshop, const td_worker *host, int threads,
                               td_tensor_limits limits, td_error *error)
{
    const td_backend *backend = host->device->backend;

    if (getrandom(&workshop->random, sizeof workshop->random, 0) < 0) {
        return td_fail(error, TD_INTERNAL, "the system gives no random bytes");
    }
    TD_TRY(backend->lane->open(&workshop->lane, host->device, threads, error));
    td_memory_init(&workshop->memory, workshop->lane, choose_limits(host, limits));
    if (!backend->lane->is_host) {
        workshop->lane->max_op_seconds = (double)workshop->memory.limits.op_ms / 1000;
    }
    workshop->info.pinned_memory = workshop->lane->staging ? TD_LANE_MARKS * TD_STAGING_BYTES : 0;
    return TD_OK;
}

static td_status start_worker(td_tensor_worker *worker, const td_worker *host, int threads,
                              td_tensor_limits limits, td_error *error)
{
    td_workshop *workshop = &worker->workshop;

    worker->device_name = host->device->name;
    td_bell_init(&worker->bell);
    td_results_init(&workshop->results, &worker->bell);
    td_list_init(&worker->sessions);
    td_list_init(&worker->line);
    td_list_init(&worker->finished);
    TD_TRY(open_workshop(workshop, host, threads, limits, error));
    for (int i = 0; i < TD_LANE_MARKS; i++) {
        td_turn_init(&worker->turns[i], workshop->lane, i, &workshop->info.pinned_memory,
                     &worker->bell);
    }
    worker->gauges.pinned_memory = workshop->info.pinned_memory;
    worker->started = pthread_create(&worker->thread, NULL, td_tensor_worker_run, worker) == 0;
    return worker->started ? TD_OK
                           : td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for tensors");
}

static void stop_worker(td_tensor_worker *worker)
{
    td_workshop *workshop = &worker->workshop;

    if (worker->started) {
        worker->closing = true;
        td_bell_ring(&worker->bell);
        pthread_join(worker->thread, NULL);
    }
    for (int i = 0; i < TD_LANE_MARKS; i++) {
        td_turn_destroy(&worker->turns[i]);
    }
    if (workshop->lane) {
        workshop->lane->backend->close(workshop->lane);
    }
    td_results_tidy(&workshop->results, true);
    td_bell_destroy(&worker->bell);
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
        worker->workshop.device = i;
        worker->workshop.metadata = &service->metadata;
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
        const uint64_t queued = gauges->turns_queued;

        while (gauges->turns_landed < queued) {
            usleep(SETTLE_NAP_MICROSECONDS);
        }
    }
}

td_tensor_info td_tensor_service_info(td_tensor_service *service, size_t device)
{
    const td_tensor_worker *worker = &service->workers[device];

    return (td_tensor_info){
        .limits = worker->workshop.memory.limits,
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
