// Finds the folder that a model's SOURCE stands for.
#ifndef TD_MODEL_SOURCE_H
#define TD_MODEL_SOURCE_H

#include "proto/core/status.h"

// `source` is a folder, or else a hub id that is in the Hugging Face cache. The caller frees the
// result with td_free.
td_status td_source_folder(char **folder, const char *source, td_error *error);

#endif
