// Opens checkpoints and puts them on the devices while those serve, and frees models again.
#include "engine/catalog/loader.h"

#include "engine/backend/cpu/host.h"
#include "engine/files/file.h"
#include "engine/model/chat.h"
#include "engine/model/open.h"
#include "proto/core/alloc.h"

static td_text copy_text(char **room, td_text text)
{
    char *copy = *room;

    if (!text.data) {
        return text;
    }
    memcpy(copy, text.data, text.size);
    *room += text.size + 1;
    return (td_text){copy, text.size};
}

td_load *td_load_copy(const td_load *load)
{
    const size_t size = load->name.size + load->source.size + load->chat_template.size + 3;
    td_load *copy = td_alloc(1, sizeof *copy + size);

    if (copy) {
        char *room = (char *)(copy + 1);

        *copy = *load;
        copy->name = copy_text(&room, load->name);
        copy->source = copy_text(&room, load->source);
        copy->chat_template = copy_text(&room, load->chat_template);
    }
    return copy;
}

void td_served_free(td_served *served, td_pool *pool)
{
    if (served) {
        td_pool_unload(pool, served);
        td_model_close(&served->model);
        td_free(served->load);
        td_free(served);
    }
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

td_status td_loader_open(td_served **opened, const td_loader *loader, const td_load *load,
                         td_error *error)
{
    td_served *served = *opened = TD_NEW(td_served, 1);

    if (!served || !(served->load = td_load_copy(load))) {
        return td_fail_memory(error);
    }

    const td_model_source source = {served->load->name.data, served->load->source.data};
    TD_TRY(td_model_open(&served->model, source, loader->dtype, error));
    return td_pool_quantize(loader->pool, &served->model, load->quantize, error);
}

const char *td_loader_chat_template(const td_loader *loader, const td_model *model)
{
    const td_pool *pool = loader->pool;

    for (size_t i = 0; i < pool->model_settings_count; i++) {
        const td_model_settings *settings = &pool->model_settings[i];

        if (settings->chat_template && strcmp(settings->name, model->name) == 0) {
            return settings->chat_template;
        }
    }
    return loader->chat_template;
}

td_status td_loader_open_chat(const td_loader *loader, td_model *model, td_error *error)
{
    const char *source = td_loader_chat_template(loader, model);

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

static td_status fill(td_loader *loader, td_served *served, const atomic_bool *cancelled,
                      td_error *error)
{
    const td_readers readers = {spare_threads(loader->pool), cancelled};
    const td_load *load = served->load;

    TD_TRY(td_pool_check_room(loader->pool, td_weight_bytes_of(&served, 1),
                              loader->order.counts_kv_pool, error));
    TD_TRY(td_model_examine(&served->model, loader->dtype, readers, error));
    TD_TRY(load->chat_template.data ? open_asked_chat(&served->model, load->chat_template, error)
                                    : td_loader_open_chat(loader, &served->model, error));
    if (load->max_context > 0 && td_require_language(&served->model, error)) {
        return td_error_prefix(error, "max_context");
    }
    TD_TRY(td_pool_load(loader->pool, &served, 1, cancelled, error));
    return td_model_release_files(&served->model, error);
}

// No model leaves for one whose headers are bad, or that would not fit even then.
static td_status try_load(td_loader *loader, td_task *task, td_error *error)
{
    td_load_order *order = &loader->order;

    TD_TRY(td_loader_open(&task->served, loader, task->load, error));
    task->served->origin = order->origin;
    task->served->stamp = order->stamp;

    const uint64_t bytes = td_weight_bytes_of(&task->served, 1);
    if (!order->can_make_room) {
        return fill(loader, task->served, &task->cancelled, error);
    }
    if (!td_pool_could_hold(loader->pool, bytes, order->staying)) {
        TD_TRY(td_pool_check_room(loader->pool, bytes, order->counts_kv_pool, error));
    }

    const td_status status = order->has_place && !td_pool_is_short(loader->pool, bytes)
                                 ? fill(loader, task->served, &task->cancelled, error)
                                 : TD_OUT_OF_MEMORY;
    if (status == TD_OUT_OF_MEMORY) {
        order->outcome = TD_LOAD_NEEDS_ROOM;
    }
    return status;
}

static td_status load(td_loader *loader, td_task *task, td_error *error)
{
    td_load_order *order = &loader->order;

    td_allowed_paths_enter(order->origin == TD_FROM_CONFIG ? NULL
                                                           : &loader->allowed[order->origin]);
    order->stamp = td_stamp_of(task->load->source.data);

    const td_error *failure =
        order->failures ? td_failures_find(order->failures, order->stamp) : NULL;
    if (!failure && (order->stamp == TD_NO_STAMP || order->stamp != order->served_stamp)) {
        return try_load(loader, task, error);
    }
    order->outcome = TD_LOAD_SKIPPED;
    if (failure) {
        *error = *failure;
    }
    return failure ? failure->status : TD_OK;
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
    } else if (loader->order.outcome != TD_LOAD_NEEDS_ROOM) {
        task->error = error;
        note_failure(loader, &error);
    }
    td_served_free(task->served, loader->pool);
    task->served = NULL;
}

static void *run(void *argument)
{
    td_loader *loader = argument;
    td_exchange *exchange = &loader->pool->exchange;

    pthread_setname_np(pthread_self(), "loader");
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
    TD_TRY(td_allowed_paths_init(&loader->allowed[TD_FROM_LOAD], "--allow-load",
                                 config->load_folders, config->load_folder_count, error));
    return td_allowed_paths_init(&loader->allowed[TD_FROM_FOLDER], "--model-folder",
                                 config->model_folders, config->model_folder_count, error);
}

td_status td_loader_start(td_loader *loader, td_error *error)
{
    loader->started = pthread_create(&loader->thread, NULL, run, loader) == 0;
    return loader->started ? TD_OK
                           : td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for loading");
}

void td_loader_stop(td_loader *loader)
{
    if (loader->started) {
        td_inbox_close(&loader->pool->exchange, &loader->inbox);
        pthread_join(loader->thread, NULL);
    }
}

void td_loader_destroy(td_loader *loader)
{
    td_inbox_destroy(&loader->inbox);
    for (size_t i = 0; i < TD_COUNT(loader->allowed); i++) {
        td_allowed_paths_destroy(&loader->allowed[i]);
    }
}

void td_loader_send(td_loader *loader, td_task *task)
{
    task->finished = false;
    td_exchange_send(&loader->pool->exchange, &loader->inbox, task);
}
