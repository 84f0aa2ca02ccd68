// Chooses the format in which each matrix of a model is held.
#ifndef TD_MODEL_QUANTIZATION_H
#define TD_MODEL_QUANTIZATION_H

#include "engine/model/model.h"

// Only decoders can be.
bool td_can_quantize(const td_model *model);

// Follows model->quantization and the stored types. The weights are bound, and it may be called
// again.
void td_choose_formats(td_model *model);

// Call it once the tensors are scanned. A scale is f16, which limits the values.
td_status td_check_quantizable(const td_model *model, td_error *error);

#endif
