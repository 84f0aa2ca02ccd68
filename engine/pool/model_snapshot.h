// The models that are served at one moment.
//
// A snapshot never changes: a load or an unload makes a new one. So a tensor job keeps the one that
// it was submitted under, and its lane reads that with no lock. Only the owner counts users.
#ifndef TD_POOL_MODEL_SNAPSHOT_H
#define TD_POOL_MODEL_SNAPSHOT_H

#include "engine/model/checkpoint/stamp.h"
#include "engine/pool/devices.h"
#include "engine/pool/model_names.h"
#include "engine/pool/worker.h"

typedef enum {
    TD_FROM_FOLDER, // on its first use. Only such a model is evicted, and it is never the default
    TD_FROM_LOAD,
    TD_FROM_CONFIG,
} td_model_origin;

// A model on every device.
struct td_served {
    td_model model;
    td_instance *instances[TD_MAX_DEVICES]; // in the order of the pool's workers
    bool is_short_of_kv_memory;             // which made its context shorter

    // What a reload needs.
    td_model_origin origin;
    td_load *load;
    td_stamp stamp;

    size_t users; // snapshots and calls
    size_t calls;
    uint64_t last_use; // a later one has a higher number
    td_task *unload;   // waits for there to be no user
};

typedef struct td_model_snapshot {
    size_t users;     // tensor jobs, and the catalog while it is current
    uint64_t unloads; // so far. Whatever was made from models under another count may dangle
    size_t count;
    td_served *models[]; // in the order of loading
} td_model_snapshot;

// A copy that has one user, for td_free, or NULL if memory is short. Either model may be NULL. The
// added one takes the place of the removed one, or else comes last.
td_model_snapshot *td_snapshot_changed(const td_model_snapshot *snapshot, const td_served *removed,
                                       td_served *added);

// NULL if there is none. The second also takes a source, as calls may give one for a name.
td_served *td_snapshot_named(const td_model_snapshot *snapshot, td_text name);
td_served *td_snapshot_called(const td_model_snapshot *snapshot, td_text name);

void td_snapshot_list_names(td_known_names *known, const td_model_snapshot *snapshot);

// A name with no data means the first model that can do the task.
td_status td_snapshot_find(td_served **found, const td_model_snapshot *snapshot, td_text name,
                           td_model_task task, td_error *error);

#endif
