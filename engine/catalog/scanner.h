// The thread that reads the model folders, so that no listing and no wrong name waits for a load.
#ifndef TD_CATALOG_SCANNER_H
#define TD_CATALOG_SCANNER_H

#include "engine/catalog/folder_index.h"
#include "engine/catalog/loader.h"

typedef struct {
    const td_loader *loader; // for its folders and settings, which never change
    td_inbox inbox;
    pthread_t thread;
    bool started;

    // The owner leaves these alone, and `known` unchanged, while a scan runs.
    const td_folder_index *known; // whose summaries are kept while the files stay the same
    bool summarizes;              // it also opens each model that is new or has changed
    td_folder_index found;        // for the owner to take
} td_scanner;

// It does nothing if there is no model folder. Stop it, zeroed, even if this was never called.
td_status td_scanner_start(td_scanner *scanner, const td_loader *loader,
                           const td_folder_index *known, td_error *error);
void td_scanner_stop(td_scanner *scanner);

// One at a time. The task comes back through the exchange, finished.
void td_scanner_send(td_scanner *scanner, td_task *task, bool summarizes);

#endif
