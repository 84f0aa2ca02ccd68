// Opens the config's models, admits the catalog's jobs, and moves its parts on after each change.
#include "engine/catalog/catalog.h"

#include <limits.h>

#include "engine/backend/cpu/host.h"
#include "engine/catalog/first_use.h"
#include "engine/catalog/listing.h"
#include "engine/catalog/loads.h"
#include "engine/model/open.h"
#include "proto/core/alloc.h"

// Calls take a model that has just come before the next load can evict it.
static void advance(td_catalog *catalog)
{
    td_first_use_review(catalog);
    td_first_use_drop_abandoned(catalog);

    const td_served *closing = catalog->closing;
    td_loads_advance(catalog);
    if (closing && catalog->closing != closing) {
        td_first_use_review(catalog);
    }
}

// ---- Opening and closing ----

static td_status add_at_start(td_served **served, td_catalog *catalog, td_model_source model,
                              td_error *error)
{
    const td_text source = {model.source, strlen(model.source)};
    const td_load load = {
        .name =
            model.name ? (td_text){model.name, strlen(model.name)} : td_default_model_name(source),
        .source = source,
    };
    const td_stamp stamp = td_stamp_of(model.source);

    TD_TRY(td_loader_open(served, &catalog->loader, &load, error));
    (*served)->origin = TD_FROM_CONFIG;
    (*served)->stamp = stamp;
    if (td_snapshot_named(catalog->snapshot, load.name)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "two models are named %s. Name them with --model NAME=SOURCE",
                       (*served)->model.name);
    }
    return td_add_model(catalog, *served, error);
}

// Where no model can come later, a name that none has is a mistake.
static td_status check_settings(const td_catalog *catalog, const td_engine_config *config,
                                td_error *error)
{
    for (size_t i = 0; !td_may_add_models(config) && i < config->model_settings_count; i++) {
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
    *catalog = (td_catalog){
        .snapshot = TD_NEW(td_model_snapshot, 1),
        .max_models = config->max_models,
        .announce = config->announce,
    };
    td_list_init(&catalog->loads);
    td_list_init(&catalog->in_scan);
    td_list_init(&catalog->next_scan);
    td_list_init(&catalog->waiting);
    TD_TRY(td_loader_init(&catalog->loader, pool, tensors, config, error));
    if (!catalog->snapshot) {
        return td_fail_memory(error);
    }
    catalog->snapshot->users = 1;
    for (size_t i = 0; i < config->model_count; i++) {
        td_served *served;

        if (add_at_start(&served, catalog, config->models[i], error) != TD_OK) {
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

td_status td_catalog_start(td_catalog *catalog, td_error *error)
{
    TD_TRY(td_loader_start(&catalog->loader, error));
    return td_scanner_start(&catalog->scanner, &catalog->loader, &catalog->index, error);
}

// The owner's jobs have all finished, so any task that is left is the catalog's own.
void td_catalog_stop(td_catalog *catalog)
{
    if (catalog->loading) {
        catalog->loading->cancelled = true;
    }
    td_scanner_stop(&catalog->scanner);
    td_loader_stop(&catalog->loader);
    TD_LIST_EACH (link, &catalog->loads) {
        td_own_task_free(td_queued_task(link));
    }
}

void td_catalog_close(td_catalog *catalog)
{
    td_pool *pool = catalog->loader.pool;

    for (td_job *job; (job = td_exchange_next(&pool->exchange));) {
        td_served_free(job->task->served, pool);
        td_own_task_free(job->task);
    }
    for (size_t i = 0; catalog->snapshot && i < catalog->snapshot->count; i++) {
        td_served_free(catalog->snapshot->models[i], pool);
    }
    td_free(catalog->snapshot);
    td_folder_index_free(&catalog->index);
    td_failures_free(&catalog->failures);
    td_loader_destroy(&catalog->loader);
}

// ---- Calls ----

td_status td_catalog_use(td_served **served, td_catalog *catalog, td_text name, td_model_task task,
                         td_error *error)
{
    *served = name.data ? td_model_called(catalog, name) : NULL;
    if (!*served && td_snapshot_find(served, catalog->snapshot, name, task, error) != TD_OK) {
        return td_has_model_folder(catalog) && error->status == TD_NOT_FOUND
                   ? td_refuse_name(catalog, name, error)
                   : error->status;
    }
    TD_TRY(td_require_task(&(*served)->model, task, error));
    td_use_model(catalog, *served);
    return TD_OK;
}

void td_catalog_release(td_catalog *catalog, td_served *served)
{
    const bool becomes_idle = served->calls == 1;

    td_release_model(catalog, served);
    if (becomes_idle && catalog->lacks_room) {
        advance(catalog);
    }
}

bool td_catalog_must_wait(td_catalog *catalog, td_text name)
{
    td_served *served =
        name.data && td_has_model_folder(catalog) ? td_model_called(catalog, name) : NULL;

    if (served) {
        td_note_use(catalog, served);
    }
    return td_first_use_is_due(catalog, name);
}

td_status td_catalog_find(td_catalog *catalog, td_task *task, td_model_task need, td_error *error)
{
    const td_text name = task->job->model;

    if (!td_first_use_is_due(catalog, name)) {
        const td_status status = td_catalog_use(&task->served, catalog, name, need, error);

        if (status != TD_NOT_FOUND || !td_has_model_folder(catalog)) {
            return status;
        }
    }
    td_first_use_wait(catalog, task);
    return TD_OK;
}

// ---- The catalog's jobs ----

static td_status check_clients_may_change(const td_catalog *catalog, td_error *error)
{
    if (catalog->loader.allowed[TD_FROM_LOAD].count == 0) {
        return td_fail(error, TD_UNSUPPORTED,
                       "this daemon lets no client load or unload models. Start it with "
                       "--allow-load FOLDER");
    }
    return TD_OK;
}

static td_status check_not_loading(const td_catalog *catalog, td_text name, td_error *error)
{
    return td_is_loading(catalog, name, true)
               ? td_fail(error, TD_BUSY, "a model named '%.*s' is still loading", (int)name.size,
                         name.data)
               : TD_OK;
}

// A replace also finds its model by a source, as calls do.
static td_text name_given_by(const td_catalog *catalog, const td_load *load)
{
    const td_served *meant =
        load->replace
            ? td_snapshot_called(catalog->snapshot, load->name.data ? load->name : load->source)
            : NULL;

    return meant             ? meant->load->name
           : load->name.data ? load->name
                             : td_default_model_name(load->source);
}

// Whether a model of a folder is loaded just now is chance, so its name is free.
static td_status submit_load(td_catalog *catalog, td_task *task, td_error *error)
{
    td_load load = task->job->load;

    TD_TRY(check_clients_may_change(catalog, error));
    TD_TRY(td_check_label("source", load.source, PATH_MAX - 1, error));
    load.name = name_given_by(catalog, &load);
    TD_TRY(td_check_label("name", load.name, NAME_MAX, error));

    const td_served *named = td_snapshot_named(catalog->snapshot, load.name);
    const bool is_taken = named && named->origin != TD_FROM_FOLDER;

    TD_TRY(load.replace ? TD_OK : check_not_loading(catalog, load.name, error));
    if (is_taken && !load.replace) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a model is already named '%.*s'. Set replace, or choose another name",
                       (int)load.name.size, load.name.data);
    }
    if (!is_taken && !td_is_loading(catalog, load.name, true)) {
        TD_TRY(td_loads_check_place(catalog, error));
    }
    return td_loads_add(catalog, task, &load, error);
}

static td_status submit_unload(td_catalog *catalog, td_task *task, td_error *error)
{
    const td_text name = task->job->unload.name;
    td_served *served = td_model_called(catalog, name);

    TD_TRY(check_not_loading(catalog, served ? served->load->name : name, error));
    if (!served && td_folder_index_find(&catalog->index, name)) {
        return td_fail(error, TD_NOT_FOUND, "'%.*s' is in the model folder, and is not loaded",
                       (int)name.size, name.data);
    }
    if (!served) {
        TD_TRY(td_snapshot_find(&served, catalog->snapshot, name, TD_TASK_TOKENIZE, error));
    }
    TD_TRY(check_clients_may_change(catalog, error));
    return td_remove_model(catalog, served, task, error);
}

static td_status submit(td_catalog *catalog, td_task *task, td_error *error)
{
    switch (task->job->kind) {
    case TD_JOB_LOAD:
        return submit_load(catalog, task, error);
    case TD_JOB_RELOAD:
        return td_loads_add(catalog, task, &(td_load){.name = task->job->model}, error);
    default:
        return submit_unload(catalog, task, error);
    }
}

bool td_is_catalog_job(const td_job *job)
{
    return job->kind >= TD_JOB_LOAD && job->kind <= TD_JOB_LIST;
}

td_status td_catalog_submit(td_catalog *catalog, td_task *task, td_error *error)
{
    if (task->job->kind != TD_JOB_LIST) {
        TD_TRY(submit(catalog, task, error));
        advance(catalog);
    } else if (td_has_model_folder(catalog)) {
        td_first_use_wait(catalog, task);
    } else {
        td_exchange_finish(td_catalog_exchange(catalog), task);
    }
    return TD_OK;
}

void td_catalog_cancel(td_catalog *catalog, td_task *task)
{
    task->cancelled = true;
    if (task->is_waiting) {
        td_first_use_cancel(catalog, task);
    } else {
        td_loads_withdraw(catalog, task);
    }
}

// Returns false if it has not finished.
static bool settle_change(td_catalog *catalog, td_task *task)
{
    if (task->job->kind == TD_JOB_UNLOAD) {
        catalog->leaving--;
        td_loads_note_room(catalog);
        return true;
    }
    return task->job->kind == TD_JOB_LIST || td_loads_settle(catalog, task);
}

bool td_catalog_settle(td_catalog *catalog, td_task *task)
{
    td_job *job = task->job;
    const bool is_own = td_is_own_task(task);

    if (!td_is_catalog_job(job)) {
        if (task->served) {
            td_catalog_release(catalog, task->served);
        }
        return true;
    }
    if (job->kind == TD_JOB_LIST && !is_own) {
        if (task->error.status == TD_OK && td_list_models(task, catalog, &task->error) == TD_OK) {
            job->result = task->result;
        }
        return true;
    }

    const bool has_finished = settle_change(catalog, task);
    job->finished = has_finished;
    if (has_finished && is_own) {
        td_first_use_settle(catalog, task);
        td_own_task_free(task);
    }
    advance(catalog);
    return has_finished && !is_own;
}
