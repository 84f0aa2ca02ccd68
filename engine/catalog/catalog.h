// Which models are served, as they come and go. All on the owner's thread.
//
// A model job uses its model, and a tensor job uses a whole snapshot, since only its lane learns
// which models it names. An unload takes the model out of the snapshot at once, and frees it when
// the last of its users has finished.
#ifndef TD_CATALOG_CATALOG_H
#define TD_CATALOG_CATALOG_H

#include "engine/catalog/loader.h"

typedef struct {
    td_model_snapshot *snapshot;
    size_t max_models;
    size_t leaving;    // models that are out of the snapshot, and still hold memory
    td_task *loading;  // is with the loader
    td_link loads;     // wait for it, by their inbox_link
    size_t load_count; // of both
    td_loader loader;
} td_catalog;

// Opens the config's models, which are on no device yet. Close the catalog even if this fails or
// was never called: after the tensor service has stopped, and before the pool is destroyed.
td_status td_catalog_open(td_catalog *catalog, td_pool *pool, const td_tensor_service *tensors,
                          const td_engine_config *config, td_error *error);
void td_catalog_close(td_catalog *catalog);

// Examines those models. Another thread may do this while the owner opens the devices.
td_status td_catalog_examine(td_catalog *catalog, const td_engine_config *config,
                             const atomic_bool *cancelled, td_error *error);

// Once those models are on the devices. It fails if a file of one has changed.
td_status td_catalog_release_files(td_catalog *catalog, td_error *error);

// Uses the model of that name, which must be able to do the task, until td_catalog_release or, if
// it is a task's, td_catalog_settle.
td_status td_catalog_use(td_served **served, td_catalog *catalog, td_text name, td_model_task task,
                         td_error *error);
td_served *td_catalog_use_again(td_served *served); // one that is in use
void td_catalog_release(td_catalog *catalog, td_served *served);

td_model_snapshot *td_catalog_use_snapshot(td_catalog *catalog);
void td_catalog_release_snapshot(td_catalog *catalog, td_model_snapshot *snapshot);

td_status td_catalog_load(td_catalog *catalog, td_task *task, td_error *error);
td_status td_catalog_unload(td_catalog *catalog, td_task *task, td_error *error);
void td_catalog_cancel_load(td_catalog *catalog, td_task *task);

// Takes any task that the exchange has returned as finished. Returns false if it has gone back to
// the loader, and so has not.
bool td_catalog_settle(td_catalog *catalog, td_task *task);

#endif
