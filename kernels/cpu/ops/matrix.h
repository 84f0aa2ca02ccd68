// The CPU's matrix products and attention, for the ops and the transformer block.
#ifndef TD_CPU_OPS_MATRIX_H
#define TD_CPU_OPS_MATRIX_H

#include "kernels/cpu/lane.h"
#include "kernels/ops/matrix.h"

td_status td_cpu_multiply(td_op_call *call, const td_matmul *product, td_error *error);
td_status td_cpu_attend(td_op_call *call, const td_attention *attention, td_error *error);

// sums[rows, columns] = a[rows, depth] * b[depth, columns], for rows that are few enough to cache.
typedef struct {
    void *sums;     // its rows are td_strip_stride(columns) long, and end in padding
    td_dtype dtype; // of the sums: f32, f64 or i64
    td_matrix a;
    td_matrix b;
    int64_t rows;
    int64_t depth;
    int64_t columns;
} td_strip;

// A strip of no more rows than this is bound by reading b.
#define TD_FEW_ROWS 8

static inline int64_t td_strip_stride(int64_t columns)
{
    return TD_ROUND_UP(columns, 16);
}

// Elements of scratch, in the sums' type, for any strip of up to these sizes.
int64_t td_strip_scratch(int64_t rows, int64_t depth, int64_t columns);

// They run on the calling thread. The second adds to the sums, whose padding must have been
// cleared.
void td_multiply_strip(const td_cpu_lane *lane, const td_strip *strip, void *scratch);
void td_accumulate_strip(const td_cpu_lane *lane, const td_strip *strip, void *scratch);

// Applies an activation to a row of a strip's sums, in f32 or f64.
void td_activate_sums(const td_cpu_lane *lane, void *sums, td_dtype dtype, td_activation activation,
                      int64_t count);

#endif
