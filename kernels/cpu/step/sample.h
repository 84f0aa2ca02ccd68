// Sampling on the CPU.
#ifndef TD_CPU_STEP_SAMPLE_H
#define TD_CPU_STEP_SAMPLE_H

#include "kernels/cpu/step/state.h"

bool td_cpu_are_finite(const float *values, size_t count);

// Settles one output. `scratch` has room for two rows of logits.
void td_cpu_sample(const td_cpu_state *state, td_row row, int output, const float *logits,
                   float *scratch);

#endif
