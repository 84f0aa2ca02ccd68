// The triangular solve, for the ops and for factoring in f64.
#ifndef TD_CUDA_TRIANGULAR_SOLVE_CUH
#define TD_CUDA_TRIANGULAR_SOLVE_CUH

#include "kernels/cuda/lane.h"
#include "kernels/shapes/triangular.h"

inline td_matrix corner_of(td_matrix matrix, int64_t row, int64_t column)
{
    return td_matrix_at(matrix, row * matrix.row_stride + column * matrix.column_stride);
}

// Its matrices may be transposed, or parts of larger ones. `b` may be `out`. `upper` is of the
// triangle as its strides show it.
td_status solve(const td_cuda_lane *lane, td_triangular_system system, bool upper, td_error *error);

#endif
