// A step's matrix products on the CPU.
#ifndef TD_CPU_STEP_LINEAR_H
#define TD_CPU_STEP_LINEAR_H

#include "kernels/cpu/step/state.h"

// Takes this many rows of the op's source, which is already normed, through to its sink.
void td_cpu_linear(const td_cpu_call *call, int rows);

// A block is a multiple of this, so that half of a gated one is still whole vectors.
#define TD_CPU_FEATURE_UNIT 32

typedef struct {
    int first_row;
    int rows;
    int first_feature;
    int features; // at most TD_CPU_BLOCK_FEATURES
    int all_rows; // of the product. They choose the kernel, so the block's own size changes no bit
} td_cpu_block;

// For an op that shares out its product itself: the first, and then the second for each block. The
// sums of a head's block are in the member's scratch.
void td_cpu_round_source(const td_cpu_call *call, int rows);
td_product td_cpu_multiply_block(const td_cpu_call *call, td_cpu_block block, int member);

void td_cpu_add(float *restrict sum, const float *restrict addend, int count);

td_kernel_choice td_cpu_product_choice(const td_cpu_state *state, const td_step_op *op, int rows);

// Of a matrix in any format.
void td_cpu_read_row(float *out, const td_cpu_state *state, const td_weight *matrix, int row);

#endif
