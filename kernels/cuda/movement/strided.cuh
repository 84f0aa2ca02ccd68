// Copies whose sources follow from strides alone.
#ifndef TD_CUDA_MOVEMENT_STRIDED_CUH
#define TD_CUDA_MOVEMENT_STRIDED_CUH

#include "kernels/ops/shapes/transpose.h"

// A view of a call's first input that has its output's elements, in order.
struct strided_view {
    const void *first;
    size_t unit_size;
    td_permutation axes; // they count units, and a stride may be negative

    // `axes` and `start` count elements. Where the innermost axis is dense, its neighbours become
    // one larger unit.
    strided_view(const td_tensor *x, int64_t start, const td_permutation &axes);
};

void copy_strided(const td_op_call *call, const strided_view &view);

#endif
