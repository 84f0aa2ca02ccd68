// What an architecture's file uses to turn a checkpoint into a td_model.
//
// The first failure is kept in the builder and later calls do nothing, so that a model's
// definition reads straight through, with no checks between its lines.
#ifndef TD_MODEL_BUILDER_H
#define TD_MODEL_BUILDER_H

#include "engine/model/model.h"

typedef struct {
    td_model *model;
    td_status status;
    td_error *error;
    td_name_prefix prefix;
    const char *stored_head; // its name, if the config ties it and the checkpoint has it too
} td_builder;

__attribute__((format(printf, 3, 4))) void td_build_fail(td_builder *builder, td_status status,
                                                         const char *format, ...);

// Values of config.json. One that is absent or null gives the fallback.
const json_t *td_config_value(td_builder *builder, const char *key);
int td_config_size(td_builder *builder, const char *key, int fallback);
float td_config_positive(td_builder *builder, const char *key, float fallback);
bool td_config_flag(td_builder *builder, const char *key, bool fallback);
const char *td_config_string(td_builder *builder, const char *key, const char *fallback);

// Finds what the checkpoint puts before its names, by a tensor that every model of the family has.
// transformers puts `usual` or nothing. The names below are looked for under that prefix, and then
// under its leading parts, which is where a head lies.
void td_find_prefix(td_builder *builder, const char *usual, const char *name);

bool td_has_tensor(const td_builder *builder, const char *name);

// Adds a weight that `recipe` makes from the tensor of this name, and returns its index. It checks
// the tensor's type and shape.
__attribute__((format(printf, 3, 4))) int td_add_weight(td_builder *builder, td_recipe recipe,
                                                        const char *name, ...);

// Returns the matrix for the op that gives the logits. With `tied`, that is the embedding, unless
// the checkpoint turns out to store a head that differs from it.
int td_add_head(td_builder *builder, int embedding, bool tied, const char *name);

void td_add_op(td_builder *builder, td_step_op op);

// Once the tensors are scanned, this adds a stored head that differs from its tied embedding.
td_status td_settle_head(td_builder *builder);

#endif
