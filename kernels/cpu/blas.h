// OpenBLAS, for the tensor ops' products, Cholesky factors and triangular solves.
#ifndef TD_CPU_BLAS_H
#define TD_CPU_BLAS_H

#include "kernels/ops/matrix.h"

// Returns the name of the kernels that OpenBLAS runs, or NULL if it is not installed. The first
// call sets environment variables, so no other thread may be reading them.
const char *td_blas_open(void);

typedef struct {
    const void *data;
    int stride; // between the rows as they are stored
    bool transposed;
} td_blas_operand;

// sums[rows, columns] += a[rows, depth] * b[depth, columns], all in f32 or all in f64.
typedef struct {
    void *sums;
    int stride;
    td_dtype dtype;
    td_blas_operand a;
    td_blas_operand b;
    int rows;
    int depth;
    int columns;
    bool subtracts;
} td_blas_product;

// b[rows, columns] becomes triangle^-1 * b, or b * triangle^-1. Both are dense by rows.
typedef struct {
    td_matrix b;
    td_matrix triangle;
    int rows;
    int columns;
    bool upper; // as it is stored
    bool transposed;
    bool on_right;
} td_blas_system;

// All run on the calling thread, and several may call them at once.
void td_blas_accumulate(const td_blas_product *product);
void td_blas_solve(const td_blas_system *system);
int td_blas_factor(const td_matrix *lower, int n); // in place; returns potrf's info

#endif
