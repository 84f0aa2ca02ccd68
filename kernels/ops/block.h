// transformer_block has two forms. With a loaded model it is a pass: that model's own steps. With
// twelve weights it is GPT-2's block as a formula over tensor ops, since those weights come in any
// float, f64 too, and neither padded nor transposed as a step needs them.
//
// The formula never stores the residual stream. That is x plus `update`, which holds the sum of the
// branches so far in f32, so that x is neither copied nor rounded.
#ifndef TD_KERNELS_BLOCK_H
#define TD_KERNELS_BLOCK_H

#include "kernels/ops/matrix.h"
#include "kernels/step/pass.h"

#ifdef __cplusplus
extern "C" {
#endif

// Matrices are [inputs, outputs].
typedef struct {
    td_tensor weight;
    td_tensor bias;
} td_block_module;

typedef struct {
    td_block_module first_norm;
    td_block_module qkv;
    td_block_module projection;
    td_block_module second_norm;
    td_block_module up;
    td_block_module down;
    int64_t heads;
    double epsilon;
    td_dtype dtype; // of activations: the matrices' type, or f64 if x is
} td_block;

// These take a call that has passed its shape rule, and `td_block_of` one that has no pass. The
// calls of the `forward` job bring their passes, and skip the rule.
bool td_pass_of(td_pass *pass, const td_op_call *call);
td_block td_block_of(const td_op_call *call);

// out = x + update, through a layer norm if there is one. All have x's shape, and `update` may
// be absent.
typedef struct {
    td_tensor out;
    td_tensor x;
    td_tensor update;
    const td_block_module *norm;
    double epsilon;
    td_dtype dtype; // of the arithmetic, and of `update`
} td_residual_read;

typedef struct {
    td_status (*read_residual)(td_op_call *call, const td_residual_read *read, td_error *error);
    td_status (*multiply)(td_op_call *call, const td_matmul *product, td_error *error);
    td_status (*attend)(td_op_call *call, const td_attention *attention, td_error *error);
} td_block_kernels;

td_status td_block_run(td_op_call *call, const td_block *block, const td_block_kernels *kernels,
                       td_error *error);

#ifdef __cplusplus
}
#endif

#endif
