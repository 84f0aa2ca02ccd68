// Gives a model its tokenizer, its start and end tokens, and the ids that it may sample.
#ifndef TD_MODEL_VOCABULARY_H
#define TD_MODEL_VOCABULARY_H

#include "engine/model/model.h"

// For a model that is built, and whose checkpoint is open.
td_status td_load_vocabulary(td_model *model, td_error *error);

#endif
