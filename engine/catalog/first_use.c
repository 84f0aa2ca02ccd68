// Takes a call from a name, through a scan and a load, to its model.
#include "engine/catalog/first_use.h"

#include "engine/catalog/loads.h"
#include "engine/catalog/served.h"
#include "engine/pool/model_names.h"

bool td_has_model_folder(const td_catalog *catalog)
{
    return catalog->scanner.started;
}

// ---- Names ----

// The name that the model has, or will have.
static td_text name_for(const td_catalog *catalog, td_text asked)
{
    const td_served *served = td_snapshot_called(catalog->snapshot, asked);
    const td_folder_model *found = served ? NULL : td_folder_index_find(&catalog->index, asked);

    return served  ? served->load->name
           : found ? (td_text){found->name, strlen(found->name)}
                   : asked;
}

td_served *td_model_called(const td_catalog *catalog, td_text name)
{
    return td_snapshot_named(catalog->snapshot, name_for(catalog, name));
}

bool td_first_use_is_due(const td_catalog *catalog, td_text name)
{
    if (!td_has_model_folder(catalog) || !name.data) {
        return false;
    }

    const td_served *served = td_model_called(catalog, name);
    return !served || served == catalog->closing;
}

td_status td_refuse_name(const td_catalog *catalog, td_text name, td_error *error)
{
    td_known_names known = {.asked = name};

    if (name.data && td_folder_index_find(&catalog->index, name)) {
        return td_fail(error, TD_NOT_FOUND,
                       "'%.*s' is in the model folder, but is not served. A call to it says why",
                       (int)name.size, name.data);
    }
    td_snapshot_list_names(&known, catalog->snapshot);
    td_known_names_begin(&known, "in the model folder");
    for (size_t i = 0; i < catalog->index.count; i++) {
        const td_folder_model *model = &catalog->index.models[i];

        if (model->summary.architecture || model->summary.stamp == TD_NO_STAMP) {
            td_known_names_add(&known, model->name, model->name);
        }
    }
    return td_known_names_refuse(&known, error);
}

// ---- Waiting ----

static void end_wait(td_catalog *catalog, td_task *task)
{
    td_exchange_finish(td_catalog_exchange(catalog), task);
}

static void move_all(td_link *to, td_link *from)
{
    TD_LIST_EACH (link, from) {
        td_list_remove(link);
        td_list_append(to, link);
    }
}

static td_status begin_load(td_catalog *catalog, td_text name, td_error *error)
{
    const td_folder_model *found = td_folder_index_find(&catalog->index, name);

    if (!found) {
        return td_refuse_name(catalog, name, error);
    }

    const td_load load = {.name = name, .source = {found->source, strlen(found->source)}};
    td_task *own = td_own_task_new(TD_JOB_LOAD);
    const td_status status = own ? td_loads_add(catalog, own, &load, error) : td_fail_memory(error);

    if (own && status != TD_OK) {
        td_own_task_free(own);
    }
    return status;
}

// Puts a task that is in no list where it now belongs.
static void place(td_catalog *catalog, td_task *task, bool has_had_scan)
{
    const td_text name = name_for(catalog, task->job->model);
    td_served *served = td_snapshot_named(catalog->snapshot, name);
    const bool is_coming = served || td_is_loading(catalog, name, false);

    if (served && served != catalog->closing) {
        task->served = td_use_model(catalog, served);
        end_wait(catalog, task);
    } else if (!is_coming && !has_had_scan) {
        td_list_append(&catalog->next_scan, &task->inbox_link);
    } else if (is_coming || begin_load(catalog, name, &task->error) == TD_OK) {
        td_list_append(&catalog->waiting, &task->inbox_link);
    } else {
        end_wait(catalog, task);
    }
}

static void fail(td_catalog *catalog, td_task *task, const td_error *error)
{
    td_list_remove(&task->inbox_link);
    task->error = *error;
    end_wait(catalog, task);
}

static void start_scan(td_catalog *catalog)
{
    if (catalog->is_scanning || td_list_is_empty(&catalog->next_scan)) {
        return;
    }

    td_task *own = td_own_task_new(TD_JOB_LIST);
    bool summarizes = false;
    td_error error;

    TD_LIST_EACH (link, &catalog->next_scan) {
        summarizes |= td_queued_task(link)->job->kind == TD_JOB_LIST;
        if (!own) {
            (void)td_fail_memory(&error);
            fail(catalog, td_queued_task(link), &error);
        }
    }
    if (own) {
        move_all(&catalog->in_scan, &catalog->next_scan);
        catalog->is_scanning = true;
        td_scanner_send(&catalog->scanner, own, summarizes);
    }
}

// A call that names no model is only waiting to be told which there are.
void td_first_use_wait(td_catalog *catalog, td_task *task)
{
    task->is_waiting = true;
    if (task->job->model.data) {
        place(catalog, task, false);
    } else {
        td_list_append(&catalog->next_scan, &task->inbox_link);
    }
    start_scan(catalog);
}

void td_first_use_review(td_catalog *catalog)
{
    td_link reviewed;

    td_list_init(&reviewed);
    move_all(&reviewed, &catalog->waiting);
    TD_LIST_EACH (link, &reviewed) {
        td_list_remove(link);
        place(catalog, td_queued_task(link), false);
    }
    start_scan(catalog);
}

static bool waits_for(const td_catalog *catalog, const td_link *link, const td_task *load)
{
    return td_spells(name_for(catalog, td_queued_task(link)->job->model), load->load->name.data);
}

void td_first_use_drop_abandoned(td_catalog *catalog)
{
    while (!td_list_is_empty(&catalog->loads) &&
           td_is_own_task(td_queued_task(catalog->loads.next))) {
        td_task *load = td_queued_task(catalog->loads.next);

        TD_LIST_EACH (link, &catalog->waiting) {
            if (waits_for(catalog, link, load)) {
                return;
            }
        }
        td_loads_withdraw(catalog, load);
    }
}

// A task whose wait has ended is in no list.
void td_first_use_cancel(td_catalog *catalog, td_task *task)
{
    if (!td_list_is_empty(&task->inbox_link)) {
        td_list_remove(&task->inbox_link);
        end_wait(catalog, task);
        td_first_use_drop_abandoned(catalog);
    }
}

// ---- Settling ----

static void settle_scan(td_catalog *catalog, const td_error *error)
{
    catalog->is_scanning = false;
    if (error->status == TD_OK) {
        td_folder_index_free(&catalog->index);
        catalog->index = catalog->scanner.found;
        catalog->scanner.found = (td_folder_index){0};
    }
    TD_LIST_EACH (link, &catalog->in_scan) {
        td_task *task = td_queued_task(link);

        td_list_remove(link);
        if (error->status != TD_OK) {
            fail(catalog, task, error);
        } else if (task->job->model.data) {
            place(catalog, task, true);
        } else {
            if (task->job->kind != TD_JOB_LIST) {
                (void)td_refuse_name(catalog, task->job->model, &task->error);
            }
            end_wait(catalog, task);
        }
    }
}

void td_first_use_settle(td_catalog *catalog, const td_task *own)
{
    if (own->job->kind == TD_JOB_LIST) {
        settle_scan(catalog, &own->error);
    } else if (own->error.status != TD_OK) {
        TD_LIST_EACH (link, &catalog->waiting) {
            if (waits_for(catalog, link, own)) {
                fail(catalog, td_queued_task(link), &own->error);
            }
        }
    }
}
