// The encoders: BERT, and those that differ from it by names and flags.
#ifndef TD_MODEL_ENCODER_H
#define TD_MODEL_ENCODER_H

#include "engine/model/arch/builder.h"

// For a message.
#define TD_ENCODER_MODEL_TYPES "bert, roberta, xlm-roberta, distilbert, mpnet"

typedef struct td_encoder_family td_encoder_family;

// NULL if there is none.
const td_encoder_family *td_find_encoder_family(const char *model_type);

// Fills in the model's sizes, weights and ops.
void td_build_encoder(td_builder *builder, const td_encoder_family *family);

#endif
