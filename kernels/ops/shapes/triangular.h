// Triangular solves, as their shape rule describes them to a back end.
#ifndef TD_OPS_SHAPES_TRIANGULAR_H
#define TD_OPS_SHAPES_TRIANGULAR_H

#include "kernels/ops/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

// All three are dense by rows, and of one dtype.
typedef struct {
    td_matrix out;      // [n, columns]
    td_matrix triangle; // [n, n]
    td_matrix b;        // [n, columns]
    td_shape batch;
    int64_t n;
    int64_t columns;
} td_triangular_system;

// It takes a call of solve_triangular or cholesky_solve that has passed its shape rule.
td_triangular_system td_triangular_system_of(const td_op_call *call);

#ifdef __cplusplus
}
#endif

#endif
