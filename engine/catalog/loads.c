// Hands loads to the loader, evicts models for them, and serves what they bring.
#include "engine/catalog/loads.h"

#include "engine/catalog/served.h"
#include "engine/pool/model_names.h"
#include "proto/core/alloc.h"

static bool is_for_client(const td_task *task)
{
    return task->job->kind == TD_JOB_LOAD && !td_is_own_task(task);
}

static td_served *replaced_by(const td_catalog *catalog, const td_task *task)
{
    return td_snapshot_named(catalog->snapshot, task->load->name);
}

// A reload needs its model to be still there, and a first use needs it to be still missing.
static bool is_wanted(const td_catalog *catalog, const td_task *task)
{
    return !task->cancelled && (is_for_client(task) || (replaced_by(catalog, task) != NULL) ==
                                                           (task->job->kind == TD_JOB_RELOAD));
}

// ---- The queue ----

td_status td_loads_add(td_catalog *catalog, td_task *task, const td_load *load, td_error *error)
{
    task->load = td_load_copy(load);
    if (!task->load) {
        return td_fail_memory(error);
    }
    td_list_append(&catalog->loads, &task->inbox_link);
    return TD_OK;
}

static void stop_making_room(td_catalog *catalog)
{
    catalog->lacks_room = false;
    catalog->closing = NULL;
}

// A task that has finished, and is not yet settled, is in no list.
void td_loads_withdraw(td_catalog *catalog, td_task *task)
{
    if (task == catalog->loading || td_list_is_empty(&task->inbox_link)) {
        return;
    }
    if (&task->inbox_link == catalog->loads.next) {
        stop_making_room(catalog);
    }
    td_list_remove(&task->inbox_link);
    td_exchange_finish(td_catalog_exchange(catalog), task);
}

// The one that is with the loader comes first. NULL is before the first, and after the last.
static const td_task *next_load(const td_catalog *catalog, const td_task *task)
{
    if (!task && catalog->loading) {
        return catalog->loading;
    }

    const td_link *link =
        task && task != catalog->loading ? task->inbox_link.next : catalog->loads.next;
    return link == &catalog->loads ? NULL : td_queued_task(link);
}

bool td_is_loading(const td_catalog *catalog, td_text name, bool only_for_clients)
{
    for (const td_task *task = NULL; (task = next_load(catalog, task));) {
        if (!task->cancelled && td_spells(name, task->load->name.data) &&
            (is_for_client(task) || !only_for_clients)) {
            return true;
        }
    }
    return false;
}

static td_status refuse_place(const td_catalog *catalog, td_error *error)
{
    return td_fail(error, TD_BUSY,
                   "%zu models are loaded or loading, the limit (max_models); unload one",
                   catalog->max_models);
}

td_status td_loads_check_place(const td_catalog *catalog, td_error *error)
{
    size_t taken = 0;

    for (size_t i = 0; i < catalog->snapshot->count; i++) {
        taken += catalog->snapshot->models[i]->origin != TD_FROM_FOLDER;
    }
    for (const td_task *task = NULL; (task = next_load(catalog, task));) {
        const td_served *replaced = replaced_by(catalog, task);

        taken += is_for_client(task) && (!replaced || replaced->origin == TD_FROM_FOLDER);
    }
    return taken < catalog->max_models ? TD_OK : refuse_place(catalog, error);
}

// ---- Making room ----

static bool may_leave(const td_served *served, const td_served *replaced)
{
    return served->origin == TD_FROM_FOLDER && served != replaced;
}

static bool leaves_before(const td_served *a, const td_served *b)
{
    return (a->calls == 0) != (b->calls == 0) ? a->calls == 0 : a->last_use < b->last_use;
}

// NULL if none may leave.
static td_served *next_to_leave(const td_model_snapshot *snapshot, const td_served *replaced)
{
    td_served *next = NULL;

    for (size_t i = 0; i < snapshot->count; i++) {
        td_served *served = snapshot->models[i];

        if (may_leave(served, replaced) && (!next || leaves_before(served, next))) {
            next = served;
        }
    }
    return next;
}

// Busy models might never be idle, so one of them is closed to new calls.
static td_status make_room(td_catalog *catalog, td_task *task, td_error *error)
{
    td_served *next = next_to_leave(catalog->snapshot, replaced_by(catalog, task));
    const bool is_room_near = catalog->leaving > catalog->leaving_in_use;

    if (!is_room_near && next && next->calls > 0) {
        catalog->closing = catalog->closing ? catalog->closing : next;
        return TD_OK;
    }
    catalog->closing = NULL;
    return !is_room_near && next ? td_remove_model(catalog, next, NULL, error) : TD_OK;
}

void td_loads_note_room(td_catalog *catalog)
{
    catalog->is_room_new = true;
    stop_making_room(catalog);
}

// ---- Starting ----

// A model that is leaving counts against max_models. One more place is kept for replacing.
static td_load_order order_for(const td_catalog *catalog, const td_task *task)
{
    const td_model_snapshot *snapshot = catalog->snapshot;
    const td_served *replaced = replaced_by(catalog, task);
    const size_t places = catalog->max_models + (replaced != NULL);
    const bool has_place = snapshot->count + catalog->leaving < places;
    td_load_order order = {
        .origin = TD_FROM_LOAD,
        .has_place = has_place,
        .can_make_room = catalog->leaving > 0 || next_to_leave(snapshot, replaced),
        .counts_kv_pool = replaced || td_is_own_task(task), // neither may get the daemon killed
    };

    for (size_t i = 0; i < snapshot->count; i++) {
        if (!may_leave(snapshot->models[i], replaced)) {
            order.staying.weight_bytes += td_weight_bytes_of(&snapshot->models[i], 1);
            order.staying.has_kv_pool |= td_model_has_cache(&snapshot->models[i]->model);
        }
    }
    if (td_is_own_task(task)) {
        order.origin = TD_FROM_FOLDER;
        order.failures = &catalog->failures;
    } else if (replaced && task->job->kind == TD_JOB_RELOAD) {
        order.origin = replaced->origin;
        order.served_stamp = replaced->stamp;
    }
    return order;
}

static td_status start(td_catalog *catalog, td_task *task, td_error *error)
{
    const td_load_order order = order_for(catalog, task);

    if (!order.has_place && !order.can_make_room) {
        return refuse_place(catalog, error);
    }
    if (task->job->kind == TD_JOB_RELOAD) { // its model may have been replaced while it waited
        td_load *load = td_load_copy(replaced_by(catalog, task)->load);

        if (!load) {
            return td_fail_memory(error);
        }
        td_free(task->load);
        task->load = load;
    }
    td_list_remove(&task->inbox_link);
    catalog->loading = task;
    catalog->is_room_new = false;
    catalog->loader.order = order;
    td_loader_send(&catalog->loader, task);
    return TD_OK;
}

void td_loads_advance(td_catalog *catalog)
{
    while (!catalog->loading && !td_list_is_empty(&catalog->loads)) {
        td_task *task = td_queued_task(catalog->loads.next);

        if (is_wanted(catalog, task) &&
            (catalog->lacks_room ? make_room : start)(catalog, task, &task->error) == TD_OK) {
            return;
        }
        td_loads_withdraw(catalog, task);
    }
}

// ---- Settling ----

static bool serve(td_catalog *catalog, td_task *task)
{
    const td_model_news news = {replaced_by(catalog, task) ? TD_MODEL_REPLACED : TD_MODEL_LOADED,
                                .model = task->served};

    if (!is_wanted(catalog, task) || td_add_model(catalog, task->served, &task->error) != TD_OK) {
        return false;
    }
    td_announce(catalog, news);
    task->served = NULL;
    task->job->result.count = 1;
    return true;
}

bool td_loads_settle(td_catalog *catalog, td_task *task)
{
    const td_load_order *order = &catalog->loader.order;

    if (task != catalog->loading) {
        return true;
    }
    if (task->served && !serve(catalog, task)) {
        td_loader_send(&catalog->loader, task);
        return false;
    }
    catalog->loading = NULL;
    if (order->outcome == TD_LOAD_NEEDS_ROOM) {
        td_list_append(catalog->loads.next, &task->inbox_link);
        catalog->lacks_room = !catalog->is_room_new;
        return false;
    }
    if (order->outcome == TD_LOAD_TRIED && task->error.status != TD_OK && !task->cancelled) {
        const td_error *unreported = td_is_own_task(task) ? &task->error : NULL;

        if (unreported) {
            td_failures_add(&catalog->failures, order->stamp, unreported);
        }
        td_announce(catalog, (td_model_news){TD_MODEL_FAILED, .error = unreported});
    }
    return true;
}
