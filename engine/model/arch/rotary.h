// Rotary positions: turns a config's rule into a table of frequencies.
#ifndef TD_MODEL_ROTARY_H
#define TD_MODEL_ROTARY_H

#include "engine/model/arch/builder.h"

// Where a family keeps the settings of one kind of layer, besides `rope_parameters`.
typedef struct {
    const char *theta_key;
    double theta;
    const char *share_key; // of the part of a head that turns. NULL: all of it must
    double share;
    const char *layer_type; // its key in rope_parameters, if each kind has its own
    bool is_unscaled;       // rope_scaling is not for it
} td_rotary_keys;

// Adds the table as a weight. The model's shape must be known; yarn may lengthen its context.
td_rotary td_add_rotary(td_builder *builder, const td_rotary_keys *keys);

#endif
