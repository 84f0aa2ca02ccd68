// Copies snapshots, and finds models in them by the names that clients use.
#include "engine/pool/model_snapshot.h"

#include <stdio.h>

#include "proto/core/alloc.h"

static void append(td_model_snapshot *snapshot, td_served *served)
{
    snapshot->models[snapshot->count++] = served;
    served->users++;
}

// The copy has room for one more.
td_model_snapshot *td_snapshot_without(const td_model_snapshot *snapshot, const td_served *removed)
{
    td_model_snapshot *copy =
        td_alloc(1, sizeof *copy + (snapshot->count + 1) * sizeof(td_served *));

    if (!copy) {
        return NULL;
    }
    copy->users = 1;
    copy->unloads = snapshot->unloads + (removed != NULL);
    for (size_t i = 0; i < snapshot->count; i++) {
        if (snapshot->models[i] != removed) {
            append(copy, snapshot->models[i]);
        }
    }
    return copy;
}

td_model_snapshot *td_snapshot_with(const td_model_snapshot *snapshot, td_served *added)
{
    td_model_snapshot *copy = td_snapshot_without(snapshot, NULL);

    if (copy) {
        append(copy, added);
    }
    return copy;
}

static bool spells(td_text text, const char *candidate)
{
    return text.data && strlen(candidate) == text.size &&
           memcmp(candidate, text.data, text.size) == 0;
}

td_served *td_snapshot_named(const td_model_snapshot *snapshot, td_text name)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        if (spells(name, snapshot->models[i]->model.name)) {
            return snapshot->models[i];
        }
    }
    return NULL;
}

td_text td_snapshot_name_for(const td_model_snapshot *snapshot, td_text asked)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        const td_model *model = &snapshot->models[i]->model;

        if (spells(asked, model->source) && !td_snapshot_named(snapshot, asked)) {
            return (td_text){model->name, strlen(model->name)};
        }
    }
    return asked;
}

static td_status fail_unknown(const td_model_snapshot *snapshot, td_text name, td_error *error)
{
    char known[256] = "";
    size_t used = 0;

    for (size_t i = 0; i < snapshot->count && used < sizeof known; i++) {
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i > 0 ? ", " : "",
                                 snapshot->models[i]->model.name);
    }
    return td_fail(error, TD_NOT_FOUND, "no model is named '%.*s'; loaded: %s",
                   (int)TD_MIN(name.size, 128), name.data, known);
}

static td_served *first_that_can(const td_model_snapshot *snapshot, td_model_task task)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        if (td_model_tasks(&snapshot->models[i]->model) >> task & 1) {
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
    *found = td_snapshot_named(snapshot, name);
    return *found ? TD_OK : fail_unknown(snapshot, name, error);
}
