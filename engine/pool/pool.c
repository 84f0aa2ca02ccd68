// Starts the engine's threads, and puts models on their devices.
#include "engine/pool/pool.h"

#include "engine/backend/cpu/host.h"
#include "engine/backend/lane.h"
#include "engine/model/quantization.h"
#include "engine/pool/placement.h"
#include "proto/core/alloc.h"

// Decoding is bound by memory, which fewer threads than this saturate.
#define MAX_DEFAULT_THREADS 32

// ---- Models ----

static int capped(int context, int cap)
{
    return cap > 0 ? TD_MIN(context, cap) : context;
}

int td_pool_cap_context(const td_pool *pool, const td_model *model)
{
    int context = capped(model->shape.context, pool->max_context);

    for (size_t i = 0; i < pool->model_settings_count; i++) {
        if (strcmp(pool->model_settings[i].name, model->name) == 0) {
            context = capped(context, pool->model_settings[i].max_context);
        }
    }
    return context;
}

// Every cap applies, so a client cannot lift the operator's.
static int wanted_context(const td_pool *pool, const td_served *served)
{
    return capped(td_pool_cap_context(pool, &served->model), (int)served->load->max_context);
}

td_status td_pool_quantize(const td_pool *pool, td_model *model, td_quantization asked,
                           td_error *error)
{
    for (size_t i = 0; asked == TD_QUANTIZE_DEFAULT && i < pool->model_settings_count; i++) {
        if (strcmp(pool->model_settings[i].name, model->name) == 0) {
            asked = pool->model_settings[i].quantize;
        }
    }
    if (td_can_quantize(model)) {
        model->quantization = asked == TD_QUANTIZE_DEFAULT ? pool->quantize : asked;
        td_choose_formats(model);
    } else if (asked > TD_QUANTIZE_NONE) {
        return td_fail(error, TD_UNSUPPORTED,
                       "model %s: quantize is %s, but only decoders can be quantized, and this is "
                       "a %s model",
                       model->name, td_quantization_names[asked], model->architecture);
    }
    return TD_OK;
}

uint64_t td_weight_bytes_of(td_served *const *models, size_t count)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        bytes += td_model_weight_bytes(&models[i]->model);
    }
    return bytes;
}

static bool is_host(const td_worker *worker)
{
    return worker->device->backend->lane->is_host;
}

// A GPU's free memory always lacks the KV pool. The CPU's pool takes memory only as it fills.
static uint64_t room_on(const td_worker *worker, bool counts_kv_pool)
{
    const td_device *device = worker->device;
    const uint64_t taken =
        worker->weight_memory + (counts_kv_pool && is_host(worker) ? worker->kv_memory : 0);

    return TD_MIN(device->backend->free_memory(device),
                  device->memory - TD_MIN(device->memory, taken));
}

// The CPU's memory is also that of the rest of the daemon, and often of the machine.
bool td_pool_is_short(const td_pool *pool, uint64_t weight_bytes)
{
    bool is_short = false;

    for (size_t i = 0; i < pool->worker_count; i++) {
        const td_worker *worker = &pool->workers[i];
        const uint64_t spare = worker->device->memory / (is_host(worker) ? 4 : 8);

        is_short |= weight_bytes + spare > room_on(worker, true);
    }
    return is_short;
}

bool td_pool_could_hold(const td_pool *pool, uint64_t weight_bytes, td_staying staying)
{
    bool holds = true;

    for (size_t i = 0; i < pool->worker_count; i++) {
        const td_worker *worker = &pool->workers[i];
        const uint64_t freed = worker->weight_memory - staying.weight_bytes +
                               (staying.has_kv_pool ? 0 : worker->kv_memory);

        holds &= weight_bytes <= room_on(worker, true) + freed;
    }
    return holds;
}

td_status td_pool_check_room(const td_pool *pool, uint64_t weight_bytes, bool counts_kv_pool,
                             td_error *error)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        const uint64_t room = room_on(&pool->workers[i], counts_kv_pool);

        if (weight_bytes > room) {
            return td_fail(error, TD_OUT_OF_MEMORY,
                           "%s has no room for the weights: they take %s, and %s is free. Use a "
                           "smaller model, a 16-bit --dtype or --quantize, or free some memory",
                           pool->workers[i].device->name, td_bytes_text(weight_bytes).text,
                           td_bytes_text(room).text);
        }
    }
    return TD_OK;
}

static td_status open_kv_pool(const td_pool *pool, td_worker *worker, td_served *const *models,
                              size_t count, td_error *error)
{
    td_kv_demand demand = {pool->kv_memory, .weight_bytes = td_weight_bytes_of(models, count)};

    for (size_t i = 0; i < count; i++) {
        const td_model *model = &models[i]->model;

        demand.usable += !td_model_has_cache(model)
                             ? 0
                             : td_usable_kv_bytes(worker, model, wanted_context(pool, models[i]));
    }
    if (demand.usable == 0) {
        return TD_OK;
    }
    demand.usable = pool->expects_more_models ? UINT64_MAX : demand.usable;
    if (td_open_kv_pool(worker, demand, error) != TD_OK) {
        return td_error_prefix(error, "%s", worker->device->name);
    }
    return TD_OK;
}

static td_status name_place(const td_model *model, const td_worker *worker, td_error *error)
{
    return td_error_prefix(error, "model %s on %s", model->name, worker->device->name);
}

static int power_of_two_within(int count)
{
    return 1 << (31 - __builtin_clz((unsigned)count));
}

// Every device can then run any call that the model accepts. A cache of the default size follows
// the free memory, so a context that it cuts is rounded down. Otherwise each start would give the
// model another context, and with it another fingerprint.
static td_status fit_context(const td_pool *pool, td_served *served, td_error *error)
{
    td_model *model = &served->model;
    int context = wanted_context(pool, served);

    for (size_t i = 0; td_model_has_cache(model) && i < pool->worker_count; i++) {
        int held;

        if (td_kv_pool_context(&held, &pool->workers[i], model, error) != TD_OK) {
            return name_place(model, &pool->workers[i], error);
        }
        if (held < context) {
            served->is_short_of_kv_memory = true;
            context = pool->kv_memory > 0 ? held : power_of_two_within(held);
        }
    }
    td_model_limit_context(model, context);
    return TD_OK;
}

static td_status load_on_all(td_pool *pool, td_served *served, const atomic_bool *cancelled,
                             td_error *error)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        td_worker *worker = &pool->workers[i];

        if (td_instance_load(&served->instances[i], worker, &served->model, cancelled, error)) {
            return name_place(&served->model, worker, error);
        }
    }
    return TD_OK;
}

td_status td_pool_load(td_pool *pool, td_served *const *models, size_t count,
                       const atomic_bool *cancelled, td_error *error)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        TD_TRY(open_kv_pool(pool, &pool->workers[i], models, count, error));
    }
    for (size_t i = 0; i < count; i++) {
        TD_TRY(fit_context(pool, models[i], error));
        TD_TRY(load_on_all(pool, models[i], cancelled, error));
    }
    return TD_OK;
}

void td_pool_unload(td_pool *pool, td_served *served)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        if (served->instances[i]) {
            td_instance_unload(served->instances[i], &pool->workers[i]);
        }
        td_close_unused_kv_pool(&pool->workers[i]);
    }
}

// ---- Starting and stopping ----

void td_pool_init(td_pool *pool, const td_engine_config *config)
{
    td_exchange_init(&pool->exchange, config->wake, config->wake_context);
    pool->kv_memory = config->kv_memory;
    pool->max_context = config->max_context;
    pool->quantize = config->quantize;
    pool->model_settings = config->model_settings;
    pool->model_settings_count = config->model_settings_count;
    pool->expects_more_models = td_may_add_models(config);
    td_router_init(&pool->router, &pool->exchange);
}

td_status td_pool_start(td_pool *pool, const td_device_list *devices,
                        const td_engine_config *config, td_error *error)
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
        device->conv_workspace = config->conv_workspace;
        TD_TRY(td_worker_start(&pool->workers[pool->worker_count++], device, &pool->exchange,
                               config, error));
    }
    return td_router_start(&pool->router, pool->workers, pool->worker_count, error);
}

void td_pool_destroy(td_pool *pool)
{
    td_router_destroy(&pool->router);
    for (size_t i = 0; i < pool->worker_count; i++) {
        td_worker_stop(&pool->workers[i]);
    }
    td_free(pool->workers);
    td_exchange_destroy(&pool->exchange);
}
