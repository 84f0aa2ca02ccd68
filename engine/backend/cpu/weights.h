// A model's weights in host memory, as the CPU's kernels read them.
#ifndef TD_BACKEND_CPU_WEIGHTS_H
#define TD_BACKEND_CPU_WEIGHTS_H

#include "engine/backend/backend.h"
#include "kernels/cpu/team.h"

typedef struct {
    td_weight *items; // in the model's order
    char *block;      // holds them all
    size_t block_size;
} td_cpu_weights;

// `cancelled` is as in td_backend's load. The weights start zeroed. Free them even if this fails.
td_status td_cpu_weights_load(td_cpu_weights *weights, const td_model *model, td_team *team,
                              const atomic_bool *cancelled, td_error *error);
void td_cpu_weights_free(td_cpu_weights *weights);

#endif
