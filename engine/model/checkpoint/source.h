// Finds the files that a model's SOURCE stands for.
#ifndef TD_MODEL_SOURCE_H
#define TD_MODEL_SOURCE_H

#include "proto/core/status.h"

// It starts zeroed. Free both with td_free, even after a failure.
typedef struct {
    char *folder;
    char *gguf; // the model's file within the folder, or NULL if the folder is the checkpoint
} td_model_place;

// `source` is a folder or a GGUF file, or else a hub id that is in the Hugging Face cache.
td_status td_source_find(td_model_place *place, const char *source, td_error *error);

// The snapshot that refs/main names, in a model's folder of the cache. Free it with td_free.
td_status td_main_snapshot(char **folder, const char *cached, td_error *error);

#endif
