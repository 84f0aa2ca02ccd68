// The models in the folders of --model-folder. A call's name is only ever looked up here, and never
// becomes a path.
#ifndef TD_CATALOG_FOLDER_INDEX_H
#define TD_CATALOG_FOLDER_INDEX_H

#include "engine/model/checkpoint/stamp.h"
#include "proto/core/status.h"

// What a model's config and headers say.
typedef struct {
    td_stamp stamp;           // of the files that said it
    const char *architecture; // NULL if it cannot be served, or has not been opened
    uint32_t tasks;
    int context;
} td_folder_summary;

typedef struct {
    char *name;
    char *source;
    size_t order; // of finding
    td_folder_summary summary;
} td_folder_model;

// It starts zeroed.
typedef struct {
    td_folder_model *models; // by name
    size_t count;
    size_t capacity;
} td_folder_index;

// Finds the models below absolute paths, and opens none. If two have one name, the earlier folder's
// counts. Free the index even if this fails.
td_status td_folder_index_read(td_folder_index *index, char *const *folders, size_t count,
                               td_error *error);
void td_folder_index_free(td_folder_index *index);

// By its name, or else its source, or else the name without its tag if only one has that. NULL if
// there is none.
const td_folder_model *td_folder_index_find(const td_folder_index *index, td_text name);

#endif
