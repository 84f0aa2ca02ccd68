// Matrix products through cuBLASLt, summed in f32 or f64, and in TF32 only where that is asked for.
#ifndef TD_CUDA_GEMM_H
#define TD_CUDA_GEMM_H

#include "kernels/cuda/common/lane.h"
#include "kernels/ops/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

// A handle and its workspace, for one stream.
typedef struct td_gemm td_gemm;

// A model's out[rows, features] = x[rows, depth] * matrix[features, depth]^T, then what is asked
// for.
typedef struct {
    void *out;
    td_dtype out_dtype; // `dtype`, or f32
    const void *x;
    td_weight matrix;
    td_dtype dtype;
    int rows;
    const void *bias; // in out_dtype, or NULL
    bool gelu_tanh;   // needs a bias
    bool accumulate;  // adds to `out`
} td_gemm_call;

// Both work on the current device.
td_status td_gemm_open(td_gemm **opened, td_error *error);
void td_gemm_close(td_gemm *gemm);

// Both operands have the product's dtype, a float, and `out` has that or f32. No side is empty. A
// bias is one row in out's dtype, and the only activation is gelu_tanh. Rows may have any stride.
td_status td_gemm_multiply(td_gemm *gemm, const td_matmul *product, cudaStream_t stream,
                           td_error *error);

// The same, but it subtracts the product from `out`.
td_status td_gemm_subtract(td_gemm *gemm, td_matmul product, cudaStream_t stream, td_error *error);

td_status td_gemm_run(td_gemm *gemm, const td_gemm_call *call, cudaStream_t stream,
                      td_error *error);

#ifdef __cplusplus
}
#endif

#endif
