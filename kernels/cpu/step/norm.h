// The norms of a step on the CPU.
#ifndef TD_CPU_STEP_NORM_H
#define TD_CPU_STEP_NORM_H

#include "kernels/cpu/step/state.h"

// `out` may be `x`.
void td_cpu_normalize(float *out, const float *x, int size, const td_step_norm *norm,
                      const td_weight *weights);

// Row i of `normed` = the op's norm of the residual's row i, or of the row of outputs[i].
void td_cpu_norm_rows(const td_cpu_call *call, const td_step_entry *outputs, int count);

void td_cpu_post_norm(const td_cpu_call *call);
void td_cpu_add_branch(const td_cpu_call *call);

#endif
