// Sampling on the CPU.
#ifndef TD_CPU_STEP_SAMPLE_H
#define TD_CPU_STEP_SAMPLE_H

#include "kernels/cpu/step/state.h"

bool td_cpu_are_finite(const float *values, size_t count);

// Chooses the token that follows the slot's first `length`, and writes it there. Its value is 0, or
// NaN if the logits are not all finite. `scratch` has room for two rows of them.
td_candidate td_cpu_sample(const td_cpu_state *state, td_slot slot, int length, const float *logits,
                           float *scratch);

#endif
