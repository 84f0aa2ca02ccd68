// Describes the model in a GGUF file as a checkpoint of transformers would, so that the families'
// files need to know only that.
#ifndef TD_MODEL_GGUF_MODEL_H
#define TD_MODEL_GGUF_MODEL_H

#include "engine/model/checkpoint/names.h"
#include "proto/core/gguf.h"

// If a file has this tensor, it divides the rotary frequencies. Its name is not translated.
#define TD_GGUF_FREQUENCY_DIVISORS "rope_freqs.weight"

typedef struct {
    td_name_prefix name; // without the family's prefix
    int paired_heads;    // as in td_stored_tensor
} td_gguf_role;

// `file` has the metadata, which a model's later parts lack. It refuses a tensor that has no role.
td_status td_gguf_role_of(td_gguf_role *role, const td_gguf *file, const char *tensor,
                          td_error *error);

// These fill an empty object as config.json and generation_config.json would. The keys of `names`
// are those of the tensors' roles. It is NULL if they are not known.
td_status td_gguf_config(json_t *config, const td_gguf *file, const json_t *names, td_error *error);
td_status td_gguf_generation_config(json_t *config, const td_gguf *file, td_error *error);

// Corrects a message that blames config.json.
td_status td_blame_gguf_metadata(td_error *error);

#endif
