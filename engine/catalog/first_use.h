// The tasks that wait for the model folders: for a model of theirs, or for their list.
//
// Such a task comes back through the exchange with `is_waiting` still set, and with its model,
// which it then uses, or an error. Each waits for a scan that began after it came, so it sees every
// model that was in a folder by then.
#ifndef TD_CATALOG_FIRST_USE_H
#define TD_CATALOG_FIRST_USE_H

#include "engine/catalog/state.h"

bool td_has_model_folder(const td_catalog *catalog);

// The served model that a call means by this name, or NULL.
td_served *td_model_called(const td_catalog *catalog, td_text name);

// Whether a call for this model must wait.
bool td_first_use_is_due(const td_catalog *catalog, td_text name);

void td_first_use_wait(td_catalog *catalog, td_task *task);
void td_first_use_cancel(td_catalog *catalog, td_task *task);

// Looks at each waiting task again, after a change.
void td_first_use_review(td_catalog *catalog);

// Withdraws the next load if its calls have all left. One that has begun runs on, so that a client
// with a short timeout succeeds when it tries again.
void td_first_use_drop_abandoned(td_catalog *catalog);

// Takes a scan or a load of the catalog's own that has finished.
void td_first_use_settle(td_catalog *catalog, const td_task *own);

// For a name that no model has, or for none.
td_status td_refuse_name(const td_catalog *catalog, td_text name, td_error *error);

#endif
