// The models that are served at one moment.
//
// A snapshot never changes: a load or an unload makes a new one. So a tensor job keeps the one that
// it was submitted under, and its lane reads that with no lock. Only the owner counts users.
#ifndef TD_POOL_MODEL_SNAPSHOT_H
#define TD_POOL_MODEL_SNAPSHOT_H

#include "engine/pool/devices.h"
#include "engine/pool/worker.h"

// A model on every device.
struct td_served {
    td_model model;
    td_instance *instances[TD_MAX_DEVICES]; // in the order of the pool's workers
    int max_context;                        // that its load asked for, or 0
    bool is_short_of_kv_memory;             // which made its context shorter
    size_t users;                           // snapshots and tasks
    td_task *unload;                        // waits for there to be none
};

typedef struct td_model_snapshot {
    size_t users;     // tensor jobs, and the catalog while it is current
    uint64_t unloads; // so far. Whatever was made from models under another count may dangle
    size_t count;
    td_served *models[]; // in the order of loading
} td_model_snapshot;

// Each returns a copy that has one user, or NULL if memory is short. Free it with td_free.
td_model_snapshot *td_snapshot_with(const td_model_snapshot *snapshot, td_served *added);
td_model_snapshot *td_snapshot_without(const td_model_snapshot *snapshot, const td_served *removed);

// NULL if there is none.
td_served *td_snapshot_named(const td_model_snapshot *snapshot, td_text name);

// A call may give a model's source in place of its name. Anything else is returned as it is.
td_text td_snapshot_name_for(const td_model_snapshot *snapshot, td_text asked);

// A name with no data means the first model that can do the task.
td_status td_snapshot_find(td_served **found, const td_model_snapshot *snapshot, td_text name,
                           td_model_task task, td_error *error);

#endif
