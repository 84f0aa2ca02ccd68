// Opens checkpoints and puts them on the devices while those serve, and frees models again.
#include "engine/catalog/loader.h"

#include "engine/backend/cpu/host.h"
#include "engine/files/file.h"
#include "engine/model/chat.h"
#include "engine/model/open.h"
#include "proto/core/alloc.h"

td_text td_load_name(const td_load *load)
{
    return load->name.data ? load->name : td_default_model_name(load->source);
}

void td_served_free(td_served *served, td_pool *pool)
{
    td_pool_unload(pool, served);
    td_model_close(&served->model);
    td_free(served);
}

// The steps keep their pace: on the CPU they use every core, and a GPU's workers need some.
static int spare_threads(const td_pool *pool)
{
    for (size_t i = 0; i < pool->worker_count; i++) {
        if (pool->workers[i].device->backend->lane->is_host) {
            return 1;
        }
    }
    return td_usable_cores() / 2;
}

static td_status open_model(td_model *model, const td_load *load, td_dtype dtype, td_error *error)
{
    const td_text given = td_load_name(load);
    char *name = td_format("%.*s", (int)given.size, given.data);
    char *source = td_format("%.*s", (int)load->source.size, load->source.data);
    const td_status status =
        name && source ? td_model_open(model, (td_model_source){name, source}, dtype, error)
                       : td_fail_memory(error);

    td_free(source);
    td_free(name);
    return status;
}

td_status td_loader_open_chat(const td_loader *loader, td_model *model, td_error *error)
{
    const td_pool *pool = loader->pool;
    const char *source = loader->chat_template;

    for (size_t i = 0; i < pool->model_settings_count; i++) {
        const td_model_settings *settings = &pool->model_settings[i];

        if (settings->chat_template && strcmp(settings->name, model->name) == 0) {
            source = settings->chat_template;
        }
    }
    return td_model_open_chat(model, (td_text){source, source ? strlen(source) : 0}, error);
}

static td_status open_asked_chat(td_model *model, td_text asked, td_error *error)
{
    td_text source;

    if (td_require_task(model, TD_TASK_GENERATE, error) != TD_OK ||
        td_template_resolve(&source, asked, error) != TD_OK) {
        return td_error_prefix(error, "chat_template");
    }

    const td_status status = td_model_open_chat(model, source, error);
    td_file_free(source);
    return status;
}

static td_status load(td_loader *loader, td_task *task, td_error *error)
{
    const td_readers readers = {spare_threads(loader->pool), &task->cancelled};

    task->served = TD_NEW(td_served, 1);
    if (!task->served) {
        return td_fail_memory(error);
    }
    TD_TRY(open_model(&task->served->model, &task->job->load, loader->dtype, error));
    TD_TRY(td_pool_quantize(loader->pool, &task->served->model, task->job->load.quantize, error));
    TD_TRY(td_pool_check_room(loader->pool, td_weight_bytes_of(&task->served, 1), error));
    TD_TRY(td_model_examine(&task->served->model, loader->dtype, readers, error));
    TD_TRY(task->job->load.chat_template.data
               ? open_asked_chat(&task->served->model, task->job->load.chat_template, error)
               : td_loader_open_chat(loader, &task->served->model, error));
    task->served->max_context = (int)task->job->load.max_context;
    if (task->served->max_context > 0 && td_require_language(&task->served->model, error)) {
        return td_error_prefix(error, "max_context");
    }
    TD_TRY(td_pool_load(loader->pool, &task->served, 1, &task->cancelled, error));
    return td_model_release_files(&task->served->model, error);
}

// An idle device has no other thread that would notice. The task's end wakes the loop.
static void note_failure(td_loader *loader, const td_error *error)
{
    if (error->status == TD_DEVICE_ERROR && !loader->failed) {
        loader->failure = *error;
        loader->failed = true;
    }
}

static void work_on(td_loader *loader, td_task *task)
{
    td_error error;

    if (task->served) {
        td_tensor_service_settle(loader->tensors);
    } else if (load(loader, task, &error) == TD_OK) {
        return;
    } else {
        task->error = error;
        note_failure(loader, &error);
    }
    if (task->served) {
        td_served_free(task->served, loader->pool);
        task->served = NULL;
    }
}

static void *run(void *argument)
{
    td_loader *loader = argument;
    td_exchange *exchange = &loader->pool->exchange;

    pthread_setname_np(pthread_self(), "loader");
    td_allowed_paths_enter(&loader->allowed);
    for (td_task *task; (task = td_exchange_receive(exchange, &loader->inbox, TD_FOREVER));) {
        work_on(loader, task);
        td_exchange_finish(exchange, task);
    }
    return NULL;
}

td_status td_loader_init(td_loader *loader, td_pool *pool, const td_tensor_service *tensors,
                         const td_engine_config *config, td_error *error)
{
    *loader = (td_loader){.pool = pool, .tensors = tensors, .dtype = config->dtype};
    loader->chat_template = config->chat_template;
    td_inbox_init(&loader->inbox, false);
    return td_allowed_paths_init(&loader->allowed, config->load_folders, config->load_folder_count,
                                 error);
}

td_status td_loader_start(td_loader *loader, td_error *error)
{
    loader->started = pthread_create(&loader->thread, NULL, run, loader) == 0;
    return loader->started ? TD_OK
                           : td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for loading");
}

void td_loader_destroy(td_loader *loader)
{
    if (loader->started) {
        td_inbox_close(&loader->pool->exchange, &loader->inbox);
        pthread_join(loader->thread, NULL);
    }
    if (loader->pool) {
        td_inbox_destroy(&loader->inbox);
    }
    td_allowed_paths_destroy(&loader->allowed);
}

void td_loader_send(td_loader *loader, td_task *task)
{
    task->finished = false;
    td_exchange_send(&loader->pool->exchange, &loader->inbox, task);
}
