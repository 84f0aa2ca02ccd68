// Whether the daemon would refuse a model, as far as that shows without its weights. tensorctl
// links this, so that `pull` applies the daemon's own rules.
#ifndef TD_MODEL_SUPPORT_H
#define TD_MODEL_SUPPORT_H

#include "engine/model/checkpoint/module_files.h"
#include "proto/core/gguf.h"

// The keys of `tensors` are the stored names. It may be NULL, as may `module_files`.
td_status td_check_support(const json_t *config, const json_t *module_files, json_t *tensors,
                           td_error *error);

// Of a GGUF model's first part. It fills an empty object with what stands for config.json.
td_status td_check_gguf_support(json_t *config, const td_gguf *file, td_error *error);

#endif
