// The decoders with rotary positions: Llama, and those that differ from it by flags.
#ifndef TD_MODEL_DECODER_H
#define TD_MODEL_DECODER_H

#include "engine/model/arch/builder.h"

typedef struct td_decoder_family td_decoder_family;

// NULL if there is none.
const td_decoder_family *td_find_decoder_family(const char *model_type);

// All of them, with commas between, for a message.
typedef struct {
    char text[256];
} td_model_types;

td_model_types td_decoder_model_types(void);

// Fills in the model's sizes, weights and ops.
void td_build_decoder(td_builder *builder, const td_decoder_family *family);

#endif
