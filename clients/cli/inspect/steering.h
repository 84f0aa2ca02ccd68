// The flags that steer a model, for every command that runs one on text.
#ifndef TD_CLI_INSPECT_STEERING_H
#define TD_CLI_INSPECT_STEERING_H

#include "clients/c/tensord.h"
#include "proto/core/status.h"

// It starts zeroed.
typedef struct {
    const char *path;
    const char *layer;
    double scale;
    bool has_scale;

    float *vector;
    tensord_steering steering;
} td_steering_flags;

// clang-format off
#define TD_STEERING_FLAGS(given)                                                                   \
    {"steer", "FILE", "Add this vector to the residual stream: .npy or .safetensors",              \
     .string = &(given).path},                                                                     \
    {"steer-layer", "N", "The hidden state to add it to; 0 is the embedding",                      \
     .string = &(given).layer},                                                                    \
    {"steer-scale", "X", "Multiply it by X first", .on = &(given).has_scale,                       \
     .real = &(given).scale}
// clang-format on

// `*steering` is NULL if the flags ask for none. Free them even if this fails.
td_status td_read_steering_flags(const tensord_steering **steering, td_steering_flags *given,
                                 td_error *error);
void td_steering_flags_free(td_steering_flags *given);

#endif
