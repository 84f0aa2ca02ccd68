// Which entries of a row count in softmax, for both back ends.
#ifndef TD_OPS_SHAPES_SOFTMAX_H
#define TD_OPS_SHAPES_SOFTMAX_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    double scale;
    td_tensor mask;    // may be absent
    td_walk walk;      // from a row to the mask's row
    int64_t mask_step; // from column to column: 1, or 0 if one value serves a row
    int64_t width;
    int64_t queries; // the rows of a causal matrix, or 0 if every row sees every column
} td_softmax_terms;

td_softmax_terms td_softmax_terms_of(const td_op_call *call);

TD_SHARED int64_t td_mask_row_start(const td_softmax_terms *terms, int64_t row)
{
    return td_walk_offset(&terms->walk, 0, row) * (terms->mask_step ? terms->width : 1);
}

// The last query sees the last key. With more queries than keys, this can be below 0.
TD_SHARED int64_t td_visible_columns(const td_softmax_terms *terms, int64_t row)
{
    return terms->queries ? terms->width - (terms->queries - 1 - row % terms->queries)
                          : terms->width;
}

#ifdef __cplusplus
}
#endif

#endif
