// The names of a checkpoint's tensors. A set of names is the keys of a JSON object.
#ifndef TD_MODEL_NAMES_H
#define TD_MODEL_NAMES_H

#include <jansson.h>

#include "proto/core/status.h"

// Makes a stored name plain: without the parts that PyTorch's wrappers add, such as `_orig_mod.`.
void td_remove_wrappers(char *name);

// A module that held the network may have put any prefix before its names. This finds the prefix of
// the tensor `name`, which is "" if there is no such tensor. If several have that name, the prefix
// is `usual` or "", or else this fails.
typedef struct {
    char text[256];
} td_name_prefix;

td_status td_find_name_prefix(td_name_prefix *prefix, json_t *names, const char *usual,
                              const char *name, td_error *error);

// The name as TensorFlow's checkpoints of BERT had it, where a LayerNorm has a gamma and a beta.
td_name_prefix td_older_name(const char *name);

#endif
