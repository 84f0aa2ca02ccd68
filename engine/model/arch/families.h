// The families of language models, and what is refused of each. This reads no file.
#ifndef TD_MODEL_FAMILIES_H
#define TD_MODEL_FAMILIES_H

#include "engine/model/model.h"

// Gives a model its architecture, naming, shape, weights and ops. Free them even if this fails.
td_status td_build_network(td_model *model, const json_t *config, const json_t *module_files,
                           td_error *error);
void td_free_network(td_model *model);

// The keys of `names` are the plain names of the checkpoint's tensors.
td_status td_find_stored_prefix(td_model *model, json_t *names, td_error *error);

// Then this refuses a stored tensor that is part of the network, but that none of its weights is
// made from.
td_status td_refuse_unused_tensors(const td_model *model, json_t *names, td_error *error);

#endif
