// The engine's public face: the owner's side of every job.
#include "engine/engine.h"

#include "engine/catalog/catalog.h"
#include "engine/decode/stops.h"
#include "engine/embed/keeping.h"
#include "engine/model/chat.h"
#include "engine/pool/plan_lines.h"
#include "proto/core/alloc.h"

struct td_engine {
    td_catalog catalog;
    td_device_list devices;
    td_pool pool;
    td_tensor_service tensors;
    td_result_budget results;
    bool tensors_first; // td_engine_next asks each side first in turn
};

typedef struct {
    td_catalog *catalog;
    const td_engine_config *config;
    atomic_bool cancelled;
    td_status status;
    td_error error;
} examination;

static void *examine_models(void *argument)
{
    examination *self = argument;

    pthread_setname_np(pthread_self(), "loader");
    self->status = td_catalog_examine(self->catalog, self->config, &self->cancelled, &self->error);
    return NULL;
}

static td_status open_devices(td_engine *engine, const td_engine_config *config,
                              uint64_t weight_bytes, td_error *error)
{
    TD_TRY(td_choose_devices(&engine->devices, config->devices, error));
    TD_TRY(td_pool_start(&engine->pool, &engine->devices, config, error));
    return td_pool_check_room(&engine->pool, weight_bytes, false, error);
}

// Another thread reads the checkpoints while this one waits for the devices' driver.
static td_status prepare(td_engine *engine, const td_engine_config *config, td_error *error)
{
    const td_model_snapshot *snapshot = engine->catalog.snapshot;
    const uint64_t weight_bytes = td_weight_bytes_of(snapshot->models, snapshot->count);
    examination reading = {.catalog = &engine->catalog, .config = config};
    pthread_t thread;

    if (pthread_create(&thread, NULL, examine_models, &reading) != 0) {
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for loading");
    }

    const td_status status = open_devices(engine, config, weight_bytes, error);
    reading.cancelled = status != TD_OK;
    pthread_join(thread, NULL);
    if (status == TD_OK && reading.status != TD_OK) {
        *error = reading.error;
        return reading.status;
    }
    return status;
}

static td_status start(td_engine *engine, const td_engine_config *config, td_error *error)
{
    TD_TRY(td_catalog_open(&engine->catalog, &engine->pool, &engine->tensors, config, error));
    TD_TRY(prepare(engine, config, error));

    const td_model_snapshot *snapshot = engine->catalog.snapshot;
    TD_TRY(td_pool_load(&engine->pool, snapshot->models, snapshot->count, NULL, error));
    TD_TRY(td_catalog_release_files(&engine->catalog, error));
    TD_TRY(td_tensor_service_start(&engine->tensors, &engine->pool, config, error));
    return td_catalog_start(&engine->catalog, error);
}

td_status td_engine_open(td_engine **opened, const td_engine_config *config, td_error *error)
{
    td_engine *engine = TD_NEW(td_engine, 1);

    if (!engine) {
        return td_fail_memory(error);
    }
    engine->results.limit = config->result_memory;
    td_pool_init(&engine->pool, config);

    const td_status status = start(engine, config, error);
    if (status != TD_OK) {
        td_engine_close(engine);
        return status;
    }
    *opened = engine;
    return TD_OK;
}

void td_engine_close(td_engine *engine)
{
    td_catalog_stop(&engine->catalog);
    td_tensor_service_stop(&engine->tensors);
    td_catalog_close(&engine->catalog);
    td_pool_destroy(&engine->pool);
    td_free(engine);
}

static void note_model_of_weight(td_job *job, const td_model_snapshot *snapshot)
{
    const td_served *served = td_snapshot_called(snapshot, td_model_of_weight(job->get.name));

    if (served) {
        job->fingerprint = served->model.fingerprint;
    }
}

static td_status submit_tensor_job(td_engine *engine, td_job *job, td_error *error)
{
    job->snapshot = td_use_snapshot(&engine->catalog);

    const td_status status = td_tensor_submit(&engine->tensors, job, error);
    if (status != TD_OK) {
        td_release_snapshot(&engine->catalog, job->snapshot);
    }
    return status;
}

static td_status start_task(td_engine *engine, td_task *task, td_error *error)
{
    td_job *job = task->job;

    task->model = &task->served->model;
    job->fingerprint = task->model->fingerprint;
    if (job->kind == TD_JOB_HOLD) {
        td_exchange_finish(&engine->pool.exchange, task);
        return TD_OK;
    }
    if (job->kind == TD_JOB_CHAT) {
        td_fill_chat_defaults(&job->generate, task->model->chat);
    }
    if (task->kind->split) {
        TD_TRY(task->kind->split(task, error));
    }
    if (job->kind == TD_JOB_EMBED && job->embed.keep.data) {
        TD_TRY(td_keeping_new(job, error));
        TD_TRY(submit_tensor_job(engine, &job->keeping->put, error));
    }
    return td_router_submit(&engine->pool.router, task, error);
}

static td_model_task task_of(const td_job *job)
{
    if (job->kind == TD_JOB_CHAT || job->conversation.messages.data) {
        return TD_TASK_CHAT;
    }
    switch (job->kind) {
    case TD_JOB_HOLD:
        return job->hold;
    case TD_JOB_GENERATE:
        return TD_TASK_GENERATE;
    case TD_JOB_SCORE:
        return TD_TASK_SCORE;
    case TD_JOB_EMBED:
        return TD_TASK_EMBED;
    case TD_JOB_RERANK:
        return TD_TASK_RERANK;
    default:
        return TD_TASK_TOKENIZE;
    }
}

static td_status submit_task(td_engine *engine, td_task *task, td_error *error)
{
    const td_job *job = task->job;

    if (td_is_catalog_job(job)) {
        return td_catalog_submit(&engine->catalog, task, error);
    }
    if (job->held) {
        TD_TRY(td_require_task(&job->held->model, task_of(job), error));
        task->served = td_use_model(&engine->catalog, job->held);
    } else if (td_runs_in_order(job)) {
        TD_TRY(td_catalog_use(&task->served, &engine->catalog, job->model, task_of(job), error));
    } else {
        TD_TRY(td_catalog_find(&engine->catalog, task, task_of(job), error));
    }
    if (task->is_waiting) {
        return TD_OK;
    }

    const td_status status = start_task(engine, task, error);
    if (status != TD_OK) {
        td_catalog_release(&engine->catalog, task->served);
    }
    return status;
}

td_status td_engine_submit(td_engine *engine, td_job *job, td_error *error)
{
    if (job->kind == TD_JOB_GET) {
        note_model_of_weight(job, engine->catalog.snapshot);
    }
    if (job->kind >= TD_JOB_PUT) {
        return submit_tensor_job(engine, job, error);
    }
    job->task = td_task_new(job, &engine->results);
    if (!job->task) {
        return td_fail_memory(error);
    }

    const td_status status = submit_task(engine, job->task, error);
    if (status != TD_OK) {
        td_job_release(job);
    }
    return status;
}

bool td_engine_cancel(td_engine *engine, td_job *job)
{
    if (job->tensor_task) {
        return td_tensor_cancel(job->tensor_task);
    }
    if (job->keeping && job->keeping->has_vectors) {
        return td_tensor_cancel(job->keeping->put.tensor_task);
    }
    if (job->kind == TD_JOB_UNLOAD) {
        return false;
    }
    if (td_is_catalog_job(job) || job->task->is_waiting) {
        td_catalog_cancel(&engine->catalog, job->task);
    } else {
        td_router_cancel(&engine->pool.router, job->task);
    }
    return true;
}

bool td_job_uses_spans(const td_job *job)
{
    return td_tensor_uses_spans(job->tensor_task);
}

void td_engine_pause(td_engine *engine, td_job *job, bool paused)
{
    if (job->tensor_task) {
        td_tensor_pause(job->tensor_task, paused);
    } else {
        td_router_pause(&engine->pool.router, job->task, paused);
    }
}

// Returns whether the task has gone on, now that its model is there.
static bool resume(td_engine *engine, td_task *task)
{
    td_error error;

    task->is_waiting = false;
    if (!task->served || task->cancelled) {
        return false;
    }
    task->job->finished = false;
    if (td_require_task(&task->served->model, task_of(task->job), &error) == TD_OK &&
        start_task(engine, task, &error) == TD_OK) {
        return true;
    }
    task->job->finished = true;
    task->error = error;
    return false;
}

// Returns whether the owner is to see the job.
static bool settle(td_engine *engine, td_job *job)
{
    td_task *task = job->task;

    if (task->is_waiting && resume(engine, task)) {
        return false;
    }
    if (job->kind == TD_JOB_HOLD && task->error.status == TD_OK && !task->cancelled) {
        job->result.model = td_use_model(&engine->catalog, task->served);
    }
    if (!td_catalog_settle(&engine->catalog, task)) {
        return false;
    }
    job->error = task->error;
    if (task->cancelled) {
        td_error_set(&job->error, TD_CANCELLED, "the call was cancelled");
    }
    return true;
}

static td_job *next_model_job(td_engine *engine)
{
    td_job *job;

    do {
        job = td_exchange_next(&engine->pool.exchange);
    } while (job && job->finished && !settle(engine, job));
    return job;
}

static td_job *next_tensor_job(td_engine *engine)
{
    td_job *job = td_tensor_next(&engine->tensors);

    if (job) {
        td_release_snapshot(&engine->catalog, job->snapshot);
    }
    return job;
}

static td_job *next_job(td_engine *engine)
{
    engine->tensors_first = !engine->tensors_first;

    td_job *job = engine->tensors_first ? next_tensor_job(engine) : NULL;
    job = job ? job : next_model_job(engine);
    return job ? job : next_tensor_job(engine);
}

td_job *td_engine_next(td_engine *engine)
{
    for (td_job *job; (job = next_job(engine));) {
        job = job->keeping ? td_keeping_advance(job) : job;
        if (job) {
            return job;
        }
    }
    return NULL;
}

bool td_engine_await(td_engine *engine, int microseconds)
{
    return td_tensor_await(&engine->tensors, microseconds);
}

void td_job_release(td_job *job)
{
    if (job->keeping) {
        td_keeping_free(job->keeping);
        job->keeping = NULL;
    }
    if (job->tensor_task) {
        td_tensor_task_free(job->tensor_task);
        job->tensor_task = NULL;
    }
    if (job->task) {
        td_task_free(job->task);
        job->task = NULL;
    }
}

const td_error *td_engine_failure(td_engine *engine)
{
    for (size_t i = 0; i < engine->pool.worker_count; i++) {
        if (engine->pool.workers[i].gauges.failed) {
            return &engine->pool.workers[i].failure;
        }
    }
    return engine->catalog.loader.failed ? &engine->catalog.loader.failure
                                         : td_tensor_service_failure(&engine->tensors);
}

bool td_engine_refuse(td_engine *engine, uint64_t client, td_name_kind kind, td_texts keep,
                      const td_error *error)
{
    return td_tensor_refuse(&engine->tensors, client, kind, keep, error);
}

td_status td_engine_share(td_engine *engine, uint64_t client, td_region **region, void *mapping,
                          size_t size, td_error *error)
{
    return td_tensor_share(&engine->tensors, client, region, mapping, size, error);
}

void td_engine_unshare(td_engine *engine, td_region *region)
{
    (void)engine;
    td_tensor_unshare(region);
}

void td_engine_end_client(td_engine *engine, uint64_t client)
{
    td_tensor_end_client(&engine->tensors, client);
}

td_status td_engine_hold(td_served **model, td_engine *engine, td_text name, td_model_task task,
                         td_error *error)
{
    return td_catalog_use(model, &engine->catalog, name, task, error);
}

bool td_engine_must_wait(td_engine *engine, td_text name)
{
    return td_catalog_must_wait(&engine->catalog, name);
}

void td_engine_let_go(td_engine *engine, td_served *model)
{
    td_catalog_release(&engine->catalog, model);
}

bool td_served_is_in_text(const td_served *model, const td_generate *call, int32_t id)
{
    return td_is_in_reply_text(&model->model, call, id);
}

td_text td_served_piece(const td_served *model, int32_t id)
{
    return model->model.tokenizer ? td_tokenizer_piece(model->model.tokenizer, id) : (td_text){0};
}

td_model_info td_served_info(const td_served *model)
{
    td_model_info info = td_model_describe(&model->model);

    info.is_short_of_kv_memory = model->is_short_of_kv_memory;
    info.is_on_demand = model->origin == TD_FROM_FOLDER;
    return info;
}

static int64_t stall_of(int64_t busy_since)
{
    return busy_since > 0 ? td_microseconds() - busy_since : 0;
}

static void add_work(td_engine_stats *stats, const td_worker_gauges *gauges)
{
    stats->steps += gauges->steps;
    stats->prompt_tokens += gauges->prompt_tokens;
    stats->cached_tokens += gauges->cached_tokens;
    stats->generated_tokens += gauges->generated_tokens;
    stats->drafted_tokens += gauges->drafted_tokens;
    stats->accepted_drafts += gauges->accepted_drafts;
    stats->preemptions += gauges->preemptions;
    stats->starved |= gauges->starved;
}

bool td_engine_device(td_engine *engine, size_t index, td_device_info *info)
{
    if (index >= engine->pool.worker_count) {
        return false;
    }

    const td_worker *worker = &engine->pool.workers[index];
    const int64_t steps_stall = stall_of(worker->gauges.busy_since);
    const int64_t tensors_stall = stall_of(engine->tensors.workers[index].gauges.busy_since);

    // `calls` has those that came during a step too. One that ends leaves `calls` before it
    // leaves `running`, so in this order it is never taken for one that waits.
    const uint64_t running = worker->gauges.running;
    const uint64_t calls = worker->calls;

    *info = (td_device_info){
        .name = worker->device->name,
        .description = worker->device->description,
        .deterministic = worker->device->deterministic,
        .memory = worker->device->memory,
        .weight_memory = worker->weight_memory,
        .kv_memory = worker->kv_memory,
        .kv_memory_used = worker->gauges.kv_memory_used,
        .running = running,
        .queued = calls - TD_MIN(calls, running),
        .first_token = td_latency_read(&worker->gauges.first_token),
        .token_gap = td_latency_read(&worker->gauges.token_gap),
        .stalled_us = TD_MAX(steps_stall, tensors_stall),
        .tensors = td_tensor_service_info(&engine->tensors, index),
    };
    add_work(&info->work, &worker->gauges);
    return true;
}

bool td_engine_model(td_engine *engine, size_t index, td_model_info *info)
{
    const td_model_snapshot *snapshot = engine->catalog.snapshot;

    if (index >= snapshot->count) {
        return false;
    }
    *info = td_served_info(snapshot->models[index]);
    return true;
}

bool td_engine_plan(td_engine *engine, size_t model, size_t device, td_plan_line *line)
{
    return td_next_plan_line(line, engine->catalog.snapshot->models[model]->instances[device],
                             engine->pool.workers[device].device->backend);
}

td_engine_stats td_engine_get_stats(td_engine *engine)
{
    td_engine_stats stats = {0};

    for (size_t i = 0; i < engine->pool.worker_count; i++) {
        add_work(&stats, &engine->pool.workers[i].gauges);
    }
    return stats;
}

uint64_t td_engine_model_changes(td_engine *engine, td_model_change change)
{
    return engine->catalog.changes[change];
}

const char *td_engine_fallback_reason(td_engine *engine)
{
    return engine->devices.fallback.status == TD_OK ? NULL : engine->devices.fallback.message;
}

const char *td_engine_skipped_gpus(td_engine *engine)
{
    return engine->devices.skipped.status == TD_OK ? NULL : engine->devices.skipped.message;
}
