// The GPU's matrix products and attention, for the ops and the transformer block, and the kernels
// behind them. A failed launch is left for cudaGetLastError.
#ifndef TD_CUDA_OPS_MATRIX_H
#define TD_CUDA_OPS_MATRIX_H

#include "kernels/cuda/common/lane.h"
#include "kernels/ops/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

td_status td_cuda_multiply(td_op_call *call, const td_matmul *product, td_error *error);
td_status td_cuda_attend(td_op_call *call, const td_attention *attention, td_error *error);

// Makes a dense batch of matrices in the call's workspace.
td_status td_cuda_stage_matrix(td_op_call *call, td_matrix *matrix, td_dtype dtype,
                               const td_shape *batch, int64_t rows, int64_t columns,
                               td_error *error);

// Replaces a batch of matrices by a dense copy in the call's workspace, unless it has `dtype`.
td_status td_cuda_convert_matrix(td_op_call *call, td_matrix *matrix, td_dtype dtype,
                                 const td_shape *batch, int64_t rows, int64_t columns,
                                 td_error *error);

// Takes the product's `sums` through its bias and activation to `out`, which may be where they lie.
// If `sums` is absent it does the multiplication too, in any dtype and at any size, but slowly.
void td_cuda_finish_product(const td_cuda_lane *lane, const td_matmul *product, td_matrix sums);

// Matrices that lie one after another.
typedef struct {
    void *data;
    int64_t rows;
    int64_t columns;
    int64_t stride;
} td_frame;

// Copies `count` matrices into dense ones of another size: cut off, or padded with zeros.
void td_cuda_reframe(const td_cuda_lane *lane, td_frame out, td_frame in, int64_t count,
                     td_dtype dtype);

// Attention on tensor cores. For heads that it cannot take, it does nothing, and `done` is false.
td_status td_cuda_attend_narrow(bool *done, td_op_call *call, const td_attention *attention,
                                td_error *error);

// The same for very few queries, of heads that td_cuda_attend_narrow takes.
bool td_cuda_has_few_queries(const td_attention *attention);
td_status td_cuda_attend_few(td_op_call *call, const td_attention *attention, td_error *error);

// Flash attention in f32, for matrices of one dtype. It returns false for heads that it cannot
// take, and for too few queries to occupy the device.
bool td_cuda_attend_floats(const td_cuda_lane *lane, const td_attention *attention);

// Softmax in place, over the scores [heads, rows, keys] of the queries from `first` on.
void td_cuda_share_scores(const td_cuda_lane *lane, const td_attention *attention, td_matrix scores,
                          int64_t heads, int64_t first, int64_t rows, int64_t keys);

#ifdef __cplusplus
}
#endif

#endif
