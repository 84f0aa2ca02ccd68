// Gives the weights of a model that is built their tensors in its checkpoint.
#ifndef TD_MODEL_BINDING_H
#define TD_MODEL_BINDING_H

#include "engine/model/model.h"

// Checks each tensor's type and shape, and refuses those that would be left out.
td_status td_bind_weights(td_model *model, td_error *error);

// Once the tensors are scanned, this adds a stored head that differs from its tied embedding.
td_status td_settle_head(td_model *model, td_error *error);

#endif
