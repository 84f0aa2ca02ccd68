// The queue of loads: those of clients, reloads, and first uses. They run one at a time, in order.
//
// One that finds no room waits at the front while models of a folder are evicted for it.
#ifndef TD_CATALOG_LOADS_H
#define TD_CATALOG_LOADS_H

#include "engine/catalog/state.h"

// The load must have a name. The task keeps a copy of it.
td_status td_loads_add(td_catalog *catalog, td_task *task, const td_load *load, td_error *error);

// Takes a task out of the queue, and finishes it. The one that is with the loader stays there.
void td_loads_withdraw(td_catalog *catalog, td_task *task);

// Whether a load that has not finished gives this name.
bool td_is_loading(const td_catalog *catalog, td_text name, bool only_for_clients);

// Fails if the models that are never evicted, with those that clients are loading, take every
// place.
td_status td_loads_check_place(const td_catalog *catalog, td_error *error);

// Starts the next load, or makes room for it.
void td_loads_advance(td_catalog *catalog);

// Takes a load that has come back. Returns false if it has not finished after all.
bool td_loads_settle(td_catalog *catalog, td_task *task);

// Any model has been freed.
void td_loads_note_room(td_catalog *catalog);

#endif
