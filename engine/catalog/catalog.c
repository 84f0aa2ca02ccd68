// Admits loads and unloads, changes the snapshot, and counts the users of each model.
#include "engine/catalog/catalog.h"

#include <limits.h>

#include "engine/backend/cpu/host.h"
#include "engine/model/open.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

// ---- Users ----

td_status td_catalog_use(td_served **served, td_catalog *catalog, td_text name, td_model_task task,
                         td_error *error)
{
    name = td_snapshot_name_for(catalog->snapshot, name);
    TD_TRY(td_snapshot_find(served, catalog->snapshot, name, task, error));
    TD_TRY(td_require_task(&(*served)->model, task, error));
    (*served)->users++;
    return TD_OK;
}

td_served *td_catalog_use_again(td_served *served)
{
    served->users++;
    return served;
}

void td_catalog_release(td_catalog *catalog, td_served *served)
{
    if (--served->users == 0) {
        td_loader_send(&catalog->loader, served->unload);
    }
}

td_model_snapshot *td_catalog_use_snapshot(td_catalog *catalog)
{
    catalog->snapshot->users++;
    return catalog->snapshot;
}

void td_catalog_release_snapshot(td_catalog *catalog, td_model_snapshot *snapshot)
{
    if (--snapshot->users == 0) {
        for (size_t i = 0; i < snapshot->count; i++) {
            td_catalog_release(catalog, snapshot->models[i]);
        }
        td_free(snapshot);
    }
}

// `next` is NULL if there was no memory to make it.
static td_status replace_snapshot(td_catalog *catalog, td_model_snapshot *next, td_error *error)
{
    td_model_snapshot *last = catalog->snapshot;

    if (!next) {
        return td_fail_memory(error);
    }
    catalog->snapshot = next;
    td_catalog_release_snapshot(catalog, last);
    return TD_OK;
}

// ---- Opening and closing ----

static td_status add_at_start(td_catalog *catalog, td_served *served, td_model_source source,
                              td_dtype dtype, td_error *error)
{
    TD_TRY(td_model_open(&served->model, source, dtype, error));
    TD_TRY(td_pool_quantize(catalog->loader.pool, &served->model, TD_QUANTIZE_DEFAULT, error));

    const char *name = served->model.name;
    if (td_snapshot_named(catalog->snapshot, (td_text){name, strlen(name)})) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "two models are named %s. Name them with --model NAME=SOURCE", name);
    }
    return replace_snapshot(catalog, td_snapshot_with(catalog->snapshot, served), error);
}

// Where no model can come later, a name that none has is a mistake.
static td_status check_settings(const td_catalog *catalog, const td_engine_config *config,
                                td_error *error)
{
    for (size_t i = 0; config->load_folder_count == 0 && i < config->model_settings_count; i++) {
        const char *name = config->model_settings[i].name;
        const td_served *served =
            td_snapshot_named(catalog->snapshot, (td_text){name, strlen(name)});

        if (!served || served->model.unet) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the config file has a setting for '%s', and no language model has that "
                           "name",
                           name);
        }
    }
    return TD_OK;
}

td_status td_catalog_open(td_catalog *catalog, td_pool *pool, const td_tensor_service *tensors,
                          const td_engine_config *config, td_error *error)
{
    *catalog =
        (td_catalog){.snapshot = TD_NEW(td_model_snapshot, 1), .max_models = config->max_models};
    td_list_init(&catalog->loads);
    TD_TRY(td_loader_init(&catalog->loader, pool, tensors, config, error));
    if (!catalog->snapshot) {
        return td_fail_memory(error);
    }
    catalog->snapshot->users = 1;
    for (size_t i = 0; i < config->model_count; i++) {
        td_served *served = TD_NEW(td_served, 1);

        if (!served) {
            return td_fail_memory(error);
        }
        if (add_at_start(catalog, served, config->models[i], config->dtype, error) != TD_OK) {
            td_served_free(served, pool);
            return error->status;
        }
    }
    return TD_OK;
}

td_status td_catalog_examine(td_catalog *catalog, const td_engine_config *config,
                             const atomic_bool *cancelled, td_error *error)
{
    const td_readers readers = {td_usable_cores(), cancelled};

    for (size_t i = 0; i < catalog->snapshot->count; i++) {
        TD_TRY(
            td_model_examine(&catalog->snapshot->models[i]->model, config->dtype, readers, error));
        TD_TRY(td_loader_open_chat(&catalog->loader, &catalog->snapshot->models[i]->model, error));
    }
    return check_settings(catalog, config, error);
}

td_status td_catalog_release_files(td_catalog *catalog, td_error *error)
{
    for (size_t i = 0; i < catalog->snapshot->count; i++) {
        TD_TRY(td_model_release_files(&catalog->snapshot->models[i]->model, error));
    }
    return TD_OK;
}

void td_catalog_close(td_catalog *catalog)
{
    td_loader_destroy(&catalog->loader);
    for (size_t i = 0; catalog->snapshot && i < catalog->snapshot->count; i++) {
        td_served_free(catalog->snapshot->models[i], catalog->loader.pool);
    }
    td_free(catalog->snapshot);
}

// ---- Loading ----

static td_task *load_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_task, inbox_link);
}

// A model that is leaving keeps its memory, and counts against max_models, so a load may have to
// wait for it.
static void start_next_load(td_catalog *catalog)
{
    if (!catalog->loading && !td_list_is_empty(&catalog->loads) &&
        catalog->snapshot->count + catalog->leaving < catalog->max_models) {
        catalog->loading = load_at(catalog->loads.next);
        td_list_remove(catalog->loads.next);
        td_loader_send(&catalog->loader, catalog->loading);
    }
}

static bool gives_name(const td_task *load, td_text name)
{
    const td_text given = td_load_name(&load->job->load);

    return !load->cancelled && given.size == name.size &&
           memcmp(given.data, name.data, name.size) == 0;
}

static td_status check_clients_may_change(const td_catalog *catalog, td_error *error)
{
    if (catalog->loader.allowed.count == 0) {
        return td_fail(error, TD_UNSUPPORTED,
                       "this daemon loads and unloads no models while it serves. Start it with "
                       "--allow-load FOLDER");
    }
    return TD_OK;
}

static td_status check_not_loading(const td_catalog *catalog, td_text name, td_error *error)
{
    bool loading = catalog->loading && gives_name(catalog->loading, name);

    TD_LIST_EACH (link, &catalog->loads) {
        loading |= gives_name(load_at(link), name);
    }
    return loading ? td_fail(error, TD_BUSY, "a model named '%.*s' is still loading",
                             (int)name.size, name.data)
                   : TD_OK;
}

// Names and sources go into the log and into info.
static td_status check_text(const char *what, td_text text, int most, td_error *error)
{
    if (text.size == 0 || text.size > (size_t)most) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has %s bytes, expected 1 to %s", what,
                       td_count_text((int64_t)text.size).text, td_count_text(most).text);
    }

    bool plain = td_utf8_valid_prefix(text.data, text.size) == text.size;
    for (size_t i = 0; i < text.size; i++) {
        plain &= (unsigned char)text.data[i] >= ' ';
    }
    return plain ? TD_OK
                 : td_fail(error, TD_INVALID_ARGUMENT,
                           "%s must be UTF-8 with no control characters", what);
}

td_status td_catalog_load(td_catalog *catalog, td_task *task, td_error *error)
{
    const td_load *load = &task->job->load;

    TD_TRY(check_clients_may_change(catalog, error));
    TD_TRY(check_text("source", load->source, PATH_MAX - 1, error));

    const td_text name = td_load_name(load);
    TD_TRY(check_text("name", name, NAME_MAX, error));
    TD_TRY(check_not_loading(catalog, name, error));
    if (td_snapshot_named(catalog->snapshot, name)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a model is already named '%.*s'. Unload it, or choose another name",
                       (int)name.size, name.data);
    }
    if (catalog->snapshot->count + catalog->load_count >= catalog->max_models) {
        return td_fail(error, TD_BUSY,
                       "%zu models are loaded or loading, the limit (max_models); unload one",
                       catalog->max_models);
    }
    td_list_append(&catalog->loads, &task->inbox_link);
    catalog->load_count++;
    start_next_load(catalog);
    return TD_OK;
}

void td_catalog_cancel_load(td_catalog *catalog, td_task *task)
{
    if (task != catalog->loading) {
        td_list_remove(&task->inbox_link);
        td_exchange_finish(&catalog->loader.pool->exchange, task);
    }
}

// Returns false if the model is not wanted after all, and must first be freed.
static bool settle_load(td_catalog *catalog, td_task *task)
{
    if (task->served &&
        (task->cancelled ||
         replace_snapshot(catalog, td_snapshot_with(catalog->snapshot, task->served),
                          &task->error))) {
        td_loader_send(&catalog->loader, task);
        return false;
    }
    if (task == catalog->loading) {
        catalog->loading = NULL;
    }
    catalog->load_count--;
    return true;
}

// ---- Unloading ----

td_status td_catalog_unload(td_catalog *catalog, td_task *task, td_error *error)
{
    const td_text name = task->job->unload.name;

    TD_TRY(check_not_loading(catalog, name, error));
    TD_TRY(td_snapshot_find(&task->served, catalog->snapshot, name, TD_TASK_TOKENIZE, error));
    TD_TRY(check_clients_may_change(catalog, error));
    task->served->unload = task;
    TD_TRY(replace_snapshot(catalog, td_snapshot_without(catalog->snapshot, task->served), error));
    catalog->leaving++;
    return TD_OK;
}

bool td_catalog_settle(td_catalog *catalog, td_task *task)
{
    if (task->job->kind == TD_JOB_UNLOAD) {
        catalog->leaving--;
    } else if (task->job->kind != TD_JOB_LOAD) {
        td_catalog_release(catalog, task->served);
    } else if (!settle_load(catalog, task)) {
        return false;
    }
    start_next_load(catalog);
    return true;
}
