// Starts the engine's threads, and routes each task to them.
#include "engine/pool/pool.h"

#include "engine/backend/cpu/host.h"
#include "proto/core/alloc.h"

// An input of this size is tokenized in less time than it takes to wake another thread.
#define QUICK_INPUT 2048

// Decoding is bound by memory, which fewer threads than this saturate.
#define MAX_DEFAULT_THREADS 32

static td_status route(td_pool *pool, td_task *task, td_error *error)
{
    const int needed = td_pages_for(task->longest_sequence);
    td_worker *best = NULL;
    int most = 0;

    for (size_t i = 0; i < pool->worker_count; i++) {
        td_worker *worker = &pool->workers[i];
        td_instance *instance = task->served->instances[i];
        const int pages = instance->scheduler.capacity.pages;

        most = TD_MAX(most, pages);
        if (pages >= needed && (!best || worker->load < best->load)) {
            best = worker;
            task->instance = instance;
        }
    }
    if (!best) {
        return td_fail(error, TD_TOO_LARGE,
                       "the call needs KV memory for %s tokens, and %s has it for %s. Ask for "
                       "fewer, or raise --kv-memory",
                       td_count_text(task->longest_sequence).text, task->model->name,
                       td_count_text((int64_t)most * TD_PAGE_POSITIONS).text);
    }
    best->load++;
    td_exchange_send(&pool->exchange, &best->inbox, task);
    return TD_OK;
}

// On success the task is no longer the caller's.
static td_status prepare_and_route(td_pool *pool, td_task *task, td_error *error)
{
    TD_TRY(task->kind->prepare(task, error));
    if (task->longest_sequence > 0) {
        return route(pool, task, error);
    }
    td_exchange_finish(&pool->exchange, task);
    return TD_OK;
}

static void work_on_text(void *context, td_task *task)
{
    td_pool *pool = context;

    if (task->cancelled || prepare_and_route(pool, task, &task->error) != TD_OK) {
        td_exchange_finish(&pool->exchange, task);
    }
}

td_status td_pool_submit(td_pool *pool, td_task *task, td_error *error)
{
    if (task->kind->input_size(task->job) <= QUICK_INPUT) {
        return prepare_and_route(pool, task, error);
    }
    return td_text_threads_send(&pool->text, task, error);
}

void td_pool_cancel(td_pool *pool, td_task *task)
{
    if (td_text_threads_withdraw(&pool->text, task)) {
        td_exchange_finish(&pool->exchange, task);
    } else {
        td_exchange_remind(&pool->exchange, task);
    }
}

void td_pool_init(td_pool *pool, const td_engine_config *config)
{
    td_exchange_init(&pool->exchange, config->wake, config->wake_context);
    td_text_threads_init(&pool->text, work_on_text, pool);
}

static td_status load_on(td_pool *pool, size_t index, td_served *served,
                         const atomic_bool *cancelled, td_error *error)
{
    td_worker *worker = &pool->workers[index];

    if (td_worker_load(worker, &served->instances[index], &served->model, cancelled, error)) {
        return td_error_prefix(error, "model %s on %s", served->model.name, worker->device->name);
    }
    return TD_OK;
}

td_status td_pool_load(td_pool *pool, td_served *served, const atomic_bool *cancelled,
                       td_error *error)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        TD_TRY(load_on(pool, i, served, cancelled, error));
    }
    return TD_OK;
}

void td_pool_unload(td_pool *pool, td_served *served)
{
    for (size_t i = 0; i < pool->worker_count && served->instances[i]; i++) {
        td_worker_unload(&pool->workers[i], served->instances[i]);
    }
}

// Where clients may load models, a language model can come in a U-Net's place.
static td_demand demand_of(const td_model_snapshot *snapshot, const td_engine_config *config)
{
    td_demand demand = {.kv_shares = config->max_models};

    for (size_t i = 0; i < snapshot->count; i++) {
        const td_model *model = &snapshot->models[i]->model;

        demand.weight_bytes += td_model_weight_bytes(model);
        demand.kv_shares -= model->unet && config->load_folder_count == 0;
    }
    return demand;
}

// A device is filled before the next is opened, so one that is named twice sees what is left of it.
static td_status add_worker(td_pool *pool, td_device *device, const td_model_snapshot *snapshot,
                            const td_engine_config *config, td_error *error)
{
    const size_t index = pool->worker_count++;

    TD_TRY(td_worker_start(&pool->workers[index], device, &pool->exchange,
                           demand_of(snapshot, config), config, error));
    for (size_t i = 0; i < snapshot->count; i++) {
        TD_TRY(load_on(pool, index, snapshot->models[i], NULL, error));
    }
    return TD_OK;
}

td_status td_pool_start(td_pool *pool, const td_device_list *devices,
                        const td_model_snapshot *snapshot, const td_engine_config *config,
                        td_error *error)
{
    int cpu_count = 0;

    for (size_t i = 0; i < devices->count; i++) {
        cpu_count += devices->items[i].backend == &td_cpu_backend;
    }
    const int share = TD_MAX(td_usable_cores() / TD_MAX(cpu_count, 1), 1);
    const int threads = config->threads ? config->threads : TD_MIN(share, MAX_DEFAULT_THREADS);

    pool->threads = threads;
    pool->workers = TD_NEW(td_worker, devices->count);
    if (!pool->workers) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < devices->count; i++) {
        td_device *device;

        TD_TRY(devices->items[i].backend->open(&device, devices->items[i].ordinal, threads, error));
        device->deterministic = config->deterministic;
        TD_TRY(add_worker(pool, device, snapshot, config, error));
    }
    return td_text_threads_start(&pool->text, error);
}

void td_pool_destroy(td_pool *pool)
{
    td_text_threads_destroy(&pool->text);
    for (size_t i = 0; i < pool->worker_count; i++) {
        td_worker_stop(&pool->workers[i]);
    }
    td_free(pool->workers);
    td_exchange_destroy(&pool->exchange);
}
