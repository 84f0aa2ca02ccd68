// What a family's file uses to turn config.json into a model's shape, weights and ops. It sees no
// tensor: each weight only names those that it is made from.
//
// The first failure is kept in the builder and later calls do nothing, so that a model's
// definition reads straight through, with no checks between its lines.
#ifndef TD_MODEL_BUILDER_H
#define TD_MODEL_BUILDER_H

#include "engine/model/model.h"

// Small enough that a few sizes can be added or padded as ints.
#define TD_MAX_SETTING (1 << 24)

typedef struct {
    td_model *model;
    const json_t *config;
    const char *file;           // that `config` is from; NULL is config.json
    const json_t *module_files; // as td_read_module_files gives them
    td_status status;
    td_error *error;
} td_builder;

__attribute__((format(printf, 3, 4))) void td_build_fail(td_builder *builder, td_status status,
                                                         const char *format, ...);

// Returns a setting's value if it is `valid`. One that is there and is not valid fails the build.
const json_t *td_config_check(td_builder *builder, const char *key, const json_t *value, bool valid,
                              const char *expected);

// Values of config.json. One that is absent or null gives the fallback.
const json_t *td_config_value(td_builder *builder, const char *key);
int td_config_integer(td_builder *builder, const char *key, int least, int most, int fallback);
int td_config_size(td_builder *builder, const char *key, int fallback);
int td_config_layers(td_builder *builder, const char *key, int fallback);
float td_config_positive(td_builder *builder, const char *key, float fallback);
bool td_config_flag(td_builder *builder, const char *key, bool fallback);
const char *td_config_string(td_builder *builder, const char *key, const char *fallback);
td_activation td_config_activation(td_builder *builder, const char *key, const char *fallback);

// Fails the build if a setting that is not implemented `is_set`.
void td_config_refuse(td_builder *builder, const char *key, bool is_set);

// Adds a weight that `recipe` makes from the tensor of this name, and returns its index.
__attribute__((format(printf, 3, 4))) int td_add_weight(td_builder *builder, td_recipe recipe,
                                                        const char *name, ...);

// The same in steps, for a weight of several tensors, or of none. It takes over recipe.values.
int td_start_weight(td_builder *builder, td_recipe recipe);
__attribute__((format(printf, 4, 5))) void td_add_part(td_builder *builder, int weight, int outputs,
                                                       const char *name, ...);

// Returns the matrix for the op that gives the logits, as the model's naming has it.
int td_add_head(td_builder *builder, int embedding);

void td_add_op(td_builder *builder, td_step_op op);

#endif
