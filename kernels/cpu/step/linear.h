// A step's matrix products on the CPU.
#ifndef TD_CPU_STEP_LINEAR_H
#define TD_CPU_STEP_LINEAR_H

#include "kernels/cpu/step/state.h"

// Takes this many rows of the op's source, which is already normed, through to its sink.
void td_cpu_linear(const td_cpu_call *call, int rows);

void td_cpu_add(float *restrict sum, const float *restrict addend, int count);

td_kernel_choice td_cpu_product_choice(const td_cpu_state *state, const td_step_op *op, int rows);

// Of a matrix in any format.
void td_cpu_read_row(float *out, const td_cpu_state *state, const td_weight *matrix, int row);

#endif
