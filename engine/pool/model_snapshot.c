// Copies snapshots, and finds models in them by the names that clients use.
#include "engine/pool/model_snapshot.h"

#include "proto/core/alloc.h"

static void append(td_model_snapshot *snapshot, td_served *served)
{
    if (served) {
        snapshot->models[snapshot->count++] = served;
        served->users++;
    }
}

td_model_snapshot *td_snapshot_changed(const td_model_snapshot *snapshot, const td_served *removed,
                                       td_served *added)
{
    td_model_snapshot *copy =
        td_alloc(1, sizeof *copy + (snapshot->count + 1) * sizeof(td_served *));

    if (!copy) {
        return NULL;
    }
    copy->users = 1;
    copy->unloads = snapshot->unloads + (removed != NULL);
    for (size_t i = 0; i < snapshot->count; i++) {
        append(copy, snapshot->models[i] == removed ? added : snapshot->models[i]);
    }
    append(copy, removed ? NULL : added);
    return copy;
}

td_served *td_snapshot_named(const td_model_snapshot *snapshot, td_text name)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        if (td_spells(name, snapshot->models[i]->model.name)) {
            return snapshot->models[i];
        }
    }
    return NULL;
}

td_served *td_snapshot_called(const td_model_snapshot *snapshot, td_text name)
{
    td_served *found = td_snapshot_named(snapshot, name);

    for (size_t i = 0; !found && i < snapshot->count; i++) {
        found = td_spells(name, snapshot->models[i]->model.source) ? snapshot->models[i] : NULL;
    }
    return found;
}

void td_snapshot_list_names(td_known_names *known, const td_model_snapshot *snapshot)
{
    td_known_names_begin(known, "loaded");
    for (size_t i = 0; i < snapshot->count; i++) {
        const td_model *model = &snapshot->models[i]->model;

        td_known_names_add(known, model->name, model->source);
    }
}

static td_status fail_unknown(const td_model_snapshot *snapshot, td_text name, td_error *error)
{
    td_known_names known = {.asked = name};

    td_snapshot_list_names(&known, snapshot);
    return td_known_names_refuse(&known, error);
}

static td_served *first_that_can(const td_model_snapshot *snapshot, td_model_task task)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        if (snapshot->models[i]->origin != TD_FROM_FOLDER &&
            td_model_tasks(&snapshot->models[i]->model) >> task & 1) {
            return snapshot->models[i];
        }
    }
    return NULL;
}

// Ids from `tokenize` go on to `generate` or `score`, so those calls must find the same model.
static td_status find_default(td_served **found, const td_model_snapshot *snapshot,
                              td_model_task task, td_error *error)
{
    td_served *any = first_that_can(snapshot, TD_TASK_TOKENIZE);
    const td_model *first = any ? &any->model : NULL;

    *found = first_that_can(snapshot, task == TD_TASK_TOKENIZE ? TD_TASK_GENERATE : task);
    *found = !*found && task == TD_TASK_TOKENIZE ? any : *found;
    if (*found) {
        return TD_OK;
    }
    if (!first) {
        return td_fail(error, TD_NOT_FOUND,
                       "no language model is loaded. Start tensord with --model, or call load");
    }
    if (task == TD_TASK_CHAT && first->chat_refusal.status != TD_OK) {
        return td_require_task(first, task, error);
    }
    return td_fail(error, TD_NOT_FOUND,
                   "no model that is loaded can %s; %s can %s. Start tensord with another "
                   "--model, or call load",
                   td_task_names[task], first->name, td_list_tasks(first).text);
}

td_status td_snapshot_find(td_served **found, const td_model_snapshot *snapshot, td_text name,
                           td_model_task task, td_error *error)
{
    if (snapshot->count == 0) {
        return td_fail(error, TD_NOT_FOUND,
                       "no model is loaded. Start tensord with --model, or call load");
    }
    if (!name.data) {
        return find_default(found, snapshot, task, error);
    }
    *found = td_snapshot_called(snapshot, name);
    return *found ? TD_OK : fail_unknown(snapshot, name, error);
}
