// A transformer block over whole sequences: one layer's ops, and their walk on any back end.
//
// The residual stream is never stored. It is x plus `update`, which holds the sum of the branches
// so far in f32, so that x is neither copied nor rounded.
#ifndef TD_KERNELS_BLOCK_H
#define TD_KERNELS_BLOCK_H

#include "kernels/ops/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_MAX_BLOCK_OPS 8

// A td_step_op, with its weights in place of their indices. What it lacks is absent.
typedef struct {
    td_step_op_kind kind;
    td_source source;
    td_sink sink;
    td_activation activation;
    td_matrix matrix; // [inputs, outputs]
    td_tensor bias;
    td_tensor gain;
    td_tensor shift;
    double epsilon;
    double scale;
} td_block_op;

typedef struct {
    td_block_op ops[TD_MAX_BLOCK_OPS];
    int op_count;
    int64_t heads;
    int64_t hidden_width;
    td_dtype dtype; // of activations: the matrices' type, or f64 if x is
} td_block;

// It takes a call that has passed its shape rule.
void td_block_of(td_block *block, const td_op_call *call);

// The type of what a linear op writes.
td_dtype td_block_sink_dtype(const td_block *block, td_sink sink);

// out = x + update, through the op's norm if there is an op. All have x's shape, and `update` may
// be absent.
typedef struct {
    td_tensor out;
    td_tensor x;
    td_tensor update;
    const td_block_op *op;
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
