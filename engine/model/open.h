// A model's life: it is opened, examined, put on the devices, released from its files, and at last
// closed.
#ifndef TD_MODEL_OPEN_H
#define TD_MODEL_OPEN_H

#include "engine/config.h"
#include "engine/model/model.h"

// Reads only the config and the files' headers, which give a language model's size. `dtype` may be
// TD_DTYPE_NONE, for "auto". Close the model even if this fails.
td_status td_model_open(td_model *model, td_model_source source, td_dtype dtype, td_error *error);

// Then this reads and checks all the rest, but keeps no weight of a language model.
td_status td_model_examine(td_model *model, td_dtype dtype, td_readers readers, td_error *error);

// Call it once the devices have the weights. It fails if a file has changed since the opening.
td_status td_model_release_files(td_model *model, td_error *error);

void td_model_close(td_model *model);

// The name that a model has unless it is given another.
td_text td_default_model_name(td_text source);

#endif
