// A transposition in its simplest form, for both back ends.
#ifndef TD_OPS_SHAPES_TRANSPOSE_H
#define TD_OPS_SHAPES_TRANSPOSE_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

// The output's axes, innermost first. Those of size 1 are gone, and those that are neighbours on
// both sides are merged: so rank 1 is a plain copy. Strides count elements.
typedef struct {
    int rank;
    int64_t dims[TD_MAX_RANK];
    int64_t in_strides[TD_MAX_RANK];
    int64_t out_strides[TD_MAX_RANK];
} td_permutation;

td_permutation td_plan_permutation(const td_op_call *call);

// For a permutation that moves the innermost axis: a batch of matrices, each [rows, columns] in the
// input and [columns, rows] in the output.
typedef struct {
    int64_t rows;
    int64_t columns;
    int64_t in_stride;  // from row to row
    int64_t out_stride; // from column to column
    int64_t count;
    td_permutation batch; // the other axes; there may be none
} td_matrices;

td_matrices td_view_matrices(const td_permutation *permutation);

typedef struct {
    int64_t in;
    int64_t out;
} td_offsets;

// Of the index that runs over the axes from `first_axis` outwards.
TD_SHARED td_offsets td_permuted_offsets(const td_permutation *permutation, int first_axis,
                                         int64_t index)
{
    td_offsets offsets = {0, 0};

    for (int axis = first_axis; axis < permutation->rank; axis++) {
        const int64_t outer = axis + 1 < permutation->rank ? index / permutation->dims[axis] : 0;
        const int64_t place = index - outer * permutation->dims[axis];

        offsets.in += place * permutation->in_strides[axis];
        offsets.out += place * permutation->out_strides[axis];
        index = outer;
    }
    return offsets;
}

#ifdef __cplusplus
}
#endif

#endif
