// Sets a worker up, and gives each model that comes its share of the device.
#include "engine/pool/worker.h"
#include "proto/core/alloc.h"

// Cells are numbered in 32 bits.
#define MAX_PAGES (INT32_MAX / TD_PAGE_POSITIONS)

// Rows times parameters. A GPU runs a step of this size in a few milliseconds, which is how long a
// stream's next token may wait behind bulk work.
#define MAX_STEP_WORK 1.1e12
#define MIN_HALVED_ROWS 1024

static int default_rows(const td_backend *backend, const td_model *model)
{
    const double parameters = (double)td_model_describe(model).parameters;
    int rows = backend->default_rows;

    while (rows * parameters > MAX_STEP_WORK && rows / 2 >= MIN_HALVED_ROWS) {
        rows /= 2;
    }
    return rows;
}

static uint64_t default_kv_memory(const td_device *device, uint64_t weight_bytes)
{
    const uint64_t free_memory = device->free_memory - TD_MIN(device->free_memory, weight_bytes);

    return (uint64_t)((double)free_memory * device->backend->default_kv_share);
}

// More pages than the slots can fill would never be used.
static td_status choose_capacity(td_capacity *capacity, const td_worker *worker,
                                 const td_model *model, td_error *error)
{
    const uint64_t page_bytes = td_model_page_bytes(model);
    const uint64_t usable = (uint64_t)worker->capacity.slots * td_pages_for(model->shape.context);

    *capacity = worker->capacity;
    capacity->pages = (int)TD_MIN(TD_MIN(worker->kv_share / page_bytes, usable), MAX_PAGES);
    if (!worker->fixed_rows) {
        capacity->rows = default_rows(worker->device->backend, model);
    }
    if (capacity->pages == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "its share of --kv-memory is %s, and one page of %d tokens takes %s",
                       td_bytes_text(worker->kv_share).text, TD_PAGE_POSITIONS,
                       td_bytes_text(page_bytes).text);
    }
    return TD_OK;
}

static uint64_t kv_bytes(const td_instance *instance)
{
    return instance->scheduler.capacity.pages * td_model_page_bytes(instance->resident.model);
}

static td_status load_unet(td_worker *worker, td_instance **loaded, const td_model *model,
                           const atomic_bool *cancelled, td_error *error)
{
    const td_backend *backend = worker->device->backend;
    td_instance *instance = *loaded = TD_NEW(td_instance, 1);

    if (!instance) {
        return td_fail_memory(error);
    }
    if (backend->load_unet) {
        TD_TRY(backend->load_unet(&instance->unet, worker->device, model->unet, cancelled, error));
    }
    instance->resident =
        (td_resident){model, {.unet = instance->unet ? instance->unet : model->unet}};
    worker->weight_memory += td_model_weight_bytes(model);
    return TD_OK;
}

td_status td_worker_load(td_worker *worker, td_instance **loaded, const td_model *model,
                         const atomic_bool *cancelled, td_error *error)
{
    const td_backend *backend = worker->device->backend;
    td_capacity capacity;

    if (model->unet) {
        return load_unet(worker, loaded, model, cancelled, error);
    }
    TD_TRY(choose_capacity(&capacity, worker, model, error));

    td_instance *instance = *loaded = TD_NEW(td_instance, 1);
    if (!instance) {
        return td_fail_memory(error);
    }
    td_list_init(&instance->in_active);
    TD_TRY(td_scheduler_init(&instance->scheduler, capacity, model->shape.context, error));
    instance->scheduler.shares_prefixes = worker->shares_prefixes;
    TD_TRY(backend->load(&instance->runner, worker->device, model, capacity, cancelled, error));
    instance->resident = (td_resident){model, backend->view(instance->runner)};
    worker->kv_memory += kv_bytes(instance);
    worker->weight_memory += td_model_weight_bytes(model);
    return TD_OK;
}

void td_worker_unload(td_worker *worker, td_instance *instance)
{
    if (instance->runner) {
        worker->device->backend->unload(instance->runner);
        worker->kv_memory -= kv_bytes(instance);
    }
    if (instance->unet) {
        worker->device->backend->unload_unet(instance->unet, worker->device);
    }
    if (instance->resident.model) {
        worker->weight_memory -= td_model_weight_bytes(instance->resident.model);
    }
    td_scheduler_destroy(&instance->scheduler);
    td_free(instance);
}

static bool allocate(td_worker *worker)
{
    worker->reports = TD_NEW(td_report, worker->capacity.slots);

    bool complete = worker->reports;
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        td_batch *batch = &worker->flights[i].batch;

        batch->runs = TD_NEW(td_run, worker->capacity.slots);
        batch->step.entries = TD_NEW(td_step_entry, worker->capacity.rows);
        complete = complete && batch->runs && batch->step.entries;
    }
    return complete;
}

td_status td_worker_start(td_worker *worker, td_device *device, td_exchange *exchange,
                          td_demand demand, const td_engine_config *config, td_error *error)
{
    const uint64_t kv_memory =
        config->kv_memory ? config->kv_memory : default_kv_memory(device, demand.weight_bytes);

    device->conv_workspace = config->conv_workspace;
    worker->device = device;
    worker->exchange = exchange;
    worker->capacity = (td_capacity){
        .slots = config->max_batch ? config->max_batch : device->backend->default_slots,
        .rows = config->step_tokens ? config->step_tokens : device->backend->default_rows,
    };
    worker->fixed_rows = config->step_tokens > 0;
    worker->shares_prefixes = !config->no_prefix_cache;
    worker->kv_share = kv_memory / TD_MAX(demand.kv_shares, 1);
    worker->kv_wait_ms = config->kv_wait_ms;
    worker->review_at = TD_FOREVER;
    td_list_init(&worker->active);
    td_inbox_init(&worker->inbox, true);
    if (!allocate(worker)) {
        return td_fail_memory(error);
    }
    worker->started = pthread_create(&worker->thread, NULL, td_worker_run, worker) == 0;
    if (!worker->started) {
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for %s", device->name);
    }
    return TD_OK;
}

void td_worker_stop(td_worker *worker)
{
    if (worker->started) {
        td_inbox_close(worker->exchange, &worker->inbox);
        pthread_join(worker->thread, NULL);
    }
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        td_free(worker->flights[i].batch.runs);
        td_free(worker->flights[i].batch.step.entries);
    }
    td_free(worker->reports);
    td_inbox_destroy(&worker->inbox);
    worker->device->backend->close(worker->device);
}
