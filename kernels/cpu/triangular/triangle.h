// Factoring and solving for one matrix, on the calling thread. They use LAPACK and BLAS where the
// lane has OpenBLAS. Matrices are dense by rows, and all f32 or all f64.
#ifndef TD_CPU_TRIANGULAR_TRIANGLE_H
#define TD_CPU_TRIANGULAR_TRIANGLE_H

#include "kernels/cpu/blas.h"
#include "kernels/cpu/lane.h"

// Turns the lower triangle of a[n, n] into L. Returns 0, or the order of the first leading minor
// that is not positive definite or holds a NaN.
int td_factor_lower(const td_cpu_lane *lane, const td_matrix *a, int n);

void td_substitute(const td_cpu_lane *lane, const td_blas_system *system);

#endif
