// Which models are served, as they come and go. All on the owner's thread.
#ifndef TD_CATALOG_CATALOG_H
#define TD_CATALOG_CATALOG_H

#include "engine/catalog/served.h"

// ---- Opening and closing ----

// Opens the config's models, which are on no device yet. Stop and close the catalog even if this
// fails.
td_status td_catalog_open(td_catalog *catalog, td_pool *pool, const td_tensor_service *tensors,
                          const td_engine_config *config, td_error *error);

// Examines those models. Another thread may do this while the owner opens the devices.
td_status td_catalog_examine(td_catalog *catalog, const td_engine_config *config,
                             const atomic_bool *cancelled, td_error *error);

// Once those models are on the devices. It fails if a file of one has changed.
td_status td_catalog_release_files(td_catalog *catalog, td_error *error);

td_status td_catalog_start(td_catalog *catalog, td_error *error);

// The first comes before the tensor service stops. The second comes after that, and before the pool
// is destroyed.
void td_catalog_stop(td_catalog *catalog);
void td_catalog_close(td_catalog *catalog);

// ---- Calls ----

// Uses the model of that name, which must be able to do the task, until td_catalog_release or, if
// it is a task's, td_catalog_settle.
td_status td_catalog_use(td_served **served, td_catalog *catalog, td_text name, td_model_task task,
                         td_error *error);
void td_catalog_release(td_catalog *catalog, td_served *served);

// As td_engine_must_wait.
bool td_catalog_must_wait(td_catalog *catalog, td_text name);

// As td_catalog_use, for a task. It may instead set `is_waiting`. The task then comes back through
// the exchange, with an error, or cancelled, or ready to start on a model that may not suit it.
td_status td_catalog_find(td_catalog *catalog, td_task *task, td_model_task need, td_error *error);

// ---- The catalog's jobs: load, reload, unload and list ----

bool td_is_catalog_job(const td_job *job);
td_status td_catalog_submit(td_catalog *catalog, td_task *task, td_error *error);

// For those but unload, and for a task that is waiting.
void td_catalog_cancel(td_catalog *catalog, td_task *task);

// Takes any task that the exchange has returned as finished. Returns false if the owner is not to
// see it: it has not finished after all, or it was the catalog's own and is gone.
bool td_catalog_settle(td_catalog *catalog, td_task *task);

#endif
