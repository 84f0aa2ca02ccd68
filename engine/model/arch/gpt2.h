// The GPT-2 family.
#ifndef TD_MODEL_GPT2_H
#define TD_MODEL_GPT2_H

#include "engine/model/arch/builder.h"

// Fills in the model's sizes, weights and ops.
void td_build_gpt2(td_builder *builder);

#endif
