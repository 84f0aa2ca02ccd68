// Sizes a device's KV pool, and gives each model that comes a view of it.
#include "engine/pool/placement.h"

#include "engine/decode/packing.h"
#include "proto/core/alloc.h"

// Of one model. It keeps the books of a tiny model in a huge pool small, and its cells in 32 bits.
#define MAX_PAGES (1 << 22)

// Rows times parameters. A GPU runs a step of this size in under ten milliseconds, which is how
// long a stream's next token may wait behind bulk work.
#define MAX_STEP_WORK 3.1e12
#define MIN_HALVED_ROWS 1024

// The same for an encoder's layers, and about two milliseconds. A query waits for two such steps.
#define MAX_ENCODER_STEP_WORK 5e11

static int halved(int rows, double parameters, double most_work)
{
    while (rows * parameters > most_work && rows / 2 >= MIN_HALVED_ROWS) {
        rows /= 2;
    }
    return rows;
}

static bool is_quantized(const td_model *model)
{
    bool any = false;

    for (size_t i = 0; i < model->weight_count; i++) {
        any |= model->weights[i].format != TD_PLAIN;
    }
    return any;
}

static int step_rows(const td_worker *worker, const td_model *model)
{
    const td_backend *backend = worker->device->backend;
    const td_model_shape *shape = &model->shape;

    if (worker->fixed_rows) {
        return worker->capacity.rows;
    }
    if (shape->is_encoder) {
        return halved(TD_MAX(backend->default_encoder_rows, backend->default_rows),
                      2.0 * shape->layers * shape->width * (2 * shape->width + shape->hidden_width),
                      MAX_ENCODER_STEP_WORK);
    }

    const int most = backend->default_rows;
    const int fitting = halved(most, (double)td_model_describe(model).parameters, MAX_STEP_WORK);
    const int rows = fitting < most ? fitting / MIN_HALVED_ROWS * MIN_HALVED_ROWS : most;

    // A long step widens each quantized matrix first, which takes more rows to pay for.
    return is_quantized(model) ? TD_MIN(2 * rows, most) : rows;
}

// ---- The KV pool ----

uint64_t td_usable_kv_bytes(const td_worker *worker, const td_model *model, int context)
{
    return (uint64_t)worker->capacity.slots * td_pages_for(context) * td_model_page_bytes(model);
}

static uint64_t default_kv_bytes(const td_device *device, uint64_t weight_bytes)
{
    const uint64_t free_memory = device->backend->free_memory(device);

    return (uint64_t)((double)(free_memory - TD_MIN(free_memory, weight_bytes)) *
                      device->backend->default_kv_share);
}

td_status td_open_kv_pool(td_worker *worker, td_kv_demand demand, td_error *error)
{
    td_device *device = worker->device;

    if (worker->kv_memory > 0) {
        return TD_OK;
    }

    const uint64_t wanted =
        demand.asked ? demand.asked : default_kv_bytes(device, demand.weight_bytes);
    const uint64_t bytes = TD_MIN(wanted, demand.usable);
    if (bytes == 0) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the weights take %s, which leaves no memory for the KV cache",
                       td_bytes_text(demand.weight_bytes).text);
    }
    TD_TRY(device->backend->allocate_kv(device, bytes, error));
    worker->kv_memory = bytes;
    return TD_OK;
}

void td_close_unused_kv_pool(td_worker *worker)
{
    if (worker->cache_users == 0 && worker->kv_memory > 0) {
        worker->device->backend->free_kv(worker->device, worker->kv_memory);
        worker->kv_memory = 0;
    }
}

static int pages_for_model(const td_worker *worker, const td_model *model)
{
    return (int)TD_MIN(worker->kv_memory / td_model_page_bytes(model), MAX_PAGES);
}

td_status td_kv_pool_context(int *context, const td_worker *worker, const td_model *model,
                             td_error *error)
{
    *context = pages_for_model(worker, model) * TD_PAGE_POSITIONS;
    if (*context == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the KV cache has %s, and one page of %d tokens takes %s. Raise --kv-memory",
                       td_bytes_text(worker->kv_memory).text, TD_PAGE_POSITIONS,
                       td_bytes_text(td_model_page_bytes(model)).text);
    }
    return TD_OK;
}

// ---- Models ----

static td_status load_unet(td_instance *instance, td_worker *worker, const td_model *model,
                           const atomic_bool *cancelled, td_error *error)
{
    const td_backend *backend = worker->device->backend;

    if (backend->load_unet) {
        TD_TRY(backend->load_unet(&instance->unet, worker->device, model->unet, cancelled, error));
    }
    instance->resident.view =
        (td_model_view){.unet = instance->unet ? instance->unet : model->unet};
    return TD_OK;
}

static td_status load_language_model(td_instance *instance, td_worker *worker,
                                     const td_model *model, const atomic_bool *cancelled,
                                     td_error *error)
{
    const td_backend *backend = worker->device->backend;
    const bool is_encoder = model->shape.is_encoder;
    const int rows = step_rows(worker, model);
    const td_capacity capacity = {
        .slots = worker->capacity.slots,
        .pages = is_encoder ? 0 : pages_for_model(worker, model),
        .rows = is_encoder ? TD_MAX(rows, model->shape.context) : rows,
    };

    TD_TRY(backend->load(&instance->runner, worker->device, model, capacity, cancelled, error));
    instance->resident.view = backend->view(instance->runner);
    worker->cache_users += capacity.pages > 0;

    pthread_mutex_lock(&worker->kv_pool_lock);
    const td_status status =
        td_model_queue_open(&instance->queue, &worker->scheduler.admission, capacity,
                            model->shape.context, td_model_page_bytes(model), error);
    pthread_mutex_unlock(&worker->kv_pool_lock);
    return status == TD_OK && is_encoder
               ? td_packing_open(&instance->queue, rows, model->embedder.padding_token, error)
               : status;
}

td_status td_instance_load(td_instance **loaded, td_worker *worker, const td_model *model,
                           const atomic_bool *cancelled, td_error *error)
{
    td_instance *instance = *loaded = TD_NEW(td_instance, 1);

    if (!instance) {
        return td_fail_memory(error);
    }
    TD_TRY(model->unet ? load_unet(instance, worker, model, cancelled, error)
                       : load_language_model(instance, worker, model, cancelled, error));
    instance->resident.model = model;
    worker->weight_memory += td_model_weight_bytes(model);
    return TD_OK;
}

void td_instance_unload(td_instance *instance, td_worker *worker)
{
    if (instance->runner) {
        pthread_mutex_lock(&worker->kv_pool_lock);
        td_model_queue_close(&instance->queue);
        pthread_mutex_unlock(&worker->kv_pool_lock);
        worker->device->backend->unload(instance->runner);
        worker->cache_users -= instance->queue.capacity.pages > 0;
    }
    if (instance->unet) {
        worker->device->backend->unload_unet(instance->unet, worker->device);
    }
    if (instance->resident.model) {
        worker->weight_memory -= td_model_weight_bytes(instance->resident.model);
    }
    td_free(instance);
}
