// Who uses each model, and the changes from one snapshot to the next.
//
// A model job uses its model, and a tensor job uses a whole snapshot, since only its lane learns
// which models it names. A model that leaves is out of the snapshot at once, and is freed when the
// last of its users has finished.
#ifndef TD_CATALOG_SERVED_H
#define TD_CATALOG_SERVED_H

#include "engine/catalog/state.h"

// Makes it the last to be evicted.
void td_note_use(td_catalog *catalog, td_served *served);

// For a call.
td_served *td_use_model(td_catalog *catalog, td_served *served);
void td_release_model(td_catalog *catalog, td_served *served);

td_model_snapshot *td_use_snapshot(td_catalog *catalog);
void td_release_snapshot(td_catalog *catalog, td_model_snapshot *snapshot);

// Serves a model, in the place of any that has its name.
td_status td_add_model(td_catalog *catalog, td_served *added, td_error *error);

// `unload` finishes once the model is freed. Without one, the model is evicted.
td_status td_remove_model(td_catalog *catalog, td_served *removed, td_task *unload,
                          td_error *error);

// Counts a change, and tells the owner.
void td_announce(td_catalog *catalog, td_model_news news);

// The task of a job that the catalog gives itself, and that the owner never sees. NULL if memory is
// short.
td_task *td_own_task_new(td_job_kind kind);
void td_own_task_free(td_task *task);
bool td_is_own_task(const td_task *task);

#endif
