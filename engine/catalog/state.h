// What the parts of the catalog share. catalog.c drives them. All on the owner's thread.
#ifndef TD_CATALOG_STATE_H
#define TD_CATALOG_STATE_H

#include "engine/catalog/failures.h"
#include "engine/catalog/loader.h"
#include "engine/catalog/scanner.h"

// The lists hold tasks, by their inbox_link.
typedef struct {
    td_model_snapshot *snapshot;
    size_t max_models;
    void (*announce)(const td_model_news *news); // or NULL
    td_loader loader;

    // ---- served.c ----
    uint64_t changes[TD_MODEL_CHANGES];
    uint64_t uses;         // of any model, so far
    size_t leaving;        // models that are out of the snapshot, and still hold memory
    size_t leaving_in_use; // those of them that have calls

    // ---- loads.c ----
    td_task *loading;   // is with the loader
    td_link loads;      // wait for it
    bool is_room_new;   // a model has been freed since the last load began
    bool lacks_room;    // the first of `loads` waits for a model to be freed
    td_served *closing; // takes no new calls meanwhile, so that it becomes idle. Or NULL
    td_failures failures;

    // ---- first_use.c ----
    td_scanner scanner;
    td_folder_index index; // from the last scan
    bool is_scanning;
    td_link in_scan;   // wait for the scan that is running
    td_link next_scan; // came too late for that one
    td_link waiting;   // for a load, or for `closing`
} td_catalog;

static inline td_task *td_queued_task(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_task, inbox_link);
}

static inline td_exchange *td_catalog_exchange(const td_catalog *catalog)
{
    return &catalog->loader.pool->exchange;
}

#endif
