// Counts the users of models and snapshots, and sends a model that has none to be freed.
#include "engine/catalog/served.h"

#include "proto/core/alloc.h"

#define OWN_CLIENT UINT64_MAX

// ---- The catalog's own tasks ----

td_task *td_own_task_new(td_job_kind kind)
{
    td_job *job = TD_NEW(td_job, 1);

    if (!job) {
        return NULL;
    }
    *job = (td_job){.kind = kind, .client = OWN_CLIENT};
    job->task = td_task_new(job, NULL);
    if (!job->task) {
        td_free(job);
        return NULL;
    }
    return job->task;
}

void td_own_task_free(td_task *task)
{
    td_job *job = task->job;

    td_task_free(task);
    td_free(job);
}

bool td_is_own_task(const td_task *task)
{
    return task->job->client == OWN_CLIENT;
}

// ---- Users ----

static void drop_user(td_catalog *catalog, td_served *served)
{
    if (--served->users == 0) {
        td_loader_send(&catalog->loader, served->unload);
    }
}

void td_note_use(td_catalog *catalog, td_served *served)
{
    served->last_use = ++catalog->uses;
}

td_served *td_use_model(td_catalog *catalog, td_served *served)
{
    served->users++;
    served->calls++;
    td_note_use(catalog, served);
    return served;
}

void td_release_model(td_catalog *catalog, td_served *served)
{
    td_note_use(catalog, served);
    if (--served->calls == 0 && served->unload) {
        catalog->leaving_in_use--;
    }
    drop_user(catalog, served);
}

td_model_snapshot *td_use_snapshot(td_catalog *catalog)
{
    catalog->snapshot->users++;
    return catalog->snapshot;
}

void td_release_snapshot(td_catalog *catalog, td_model_snapshot *snapshot)
{
    if (--snapshot->users == 0) {
        for (size_t i = 0; i < snapshot->count; i++) {
            drop_user(catalog, snapshot->models[i]);
        }
        td_free(snapshot);
    }
}

// ---- Changes ----

void td_announce(td_catalog *catalog, td_model_news news)
{
    catalog->changes[news.change]++;
    if (catalog->announce) {
        catalog->announce(&news);
    }
}

// The snapshot that it returns keeps `removed` alive until it is released. NULL if memory is short.
static td_model_snapshot *change(td_catalog *catalog, td_served *removed, td_served *added,
                                 td_task *unload)
{
    td_model_snapshot *last = catalog->snapshot;
    td_task *own = removed && !unload ? td_own_task_new(TD_JOB_UNLOAD) : NULL;
    td_model_snapshot *next =
        !removed || unload || own ? td_snapshot_changed(last, removed, added) : NULL;

    if (!next) {
        if (own) {
            td_own_task_free(own);
        }
        return NULL;
    }
    if (removed) {
        removed->unload = unload ? unload : own;
        removed->unload->served = removed;
        catalog->leaving++;
        catalog->leaving_in_use += removed->calls > 0;
        catalog->closing = catalog->closing == removed ? NULL : catalog->closing;
    }
    catalog->snapshot = next;
    return last;
}

td_status td_add_model(td_catalog *catalog, td_served *added, td_error *error)
{
    td_served *replaced = td_snapshot_named(catalog->snapshot, added->load->name);
    td_model_snapshot *last = change(catalog, replaced, added, NULL);

    if (!last) {
        return td_fail_memory(error);
    }
    added->last_use = replaced ? replaced->last_use : ++catalog->uses;
    td_release_snapshot(catalog, last);
    return TD_OK;
}

td_status td_remove_model(td_catalog *catalog, td_served *removed, td_task *unload, td_error *error)
{
    td_model_snapshot *last = change(catalog, removed, NULL, unload);

    if (!last) {
        return td_fail_memory(error);
    }
    td_announce(catalog,
                (td_model_news){unload ? TD_MODEL_UNLOADED : TD_MODEL_EVICTED, .model = removed});
    td_release_snapshot(catalog, last);
    return TD_OK;
}
