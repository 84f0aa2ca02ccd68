// Chooses the type of a model's matrices, which is also that of its 16-bit activations.
#ifndef TD_MODEL_PRECISION_H
#define TD_MODEL_PRECISION_H

#include "engine/model/checkpoint/scan.h"
#include "engine/model/model.h"

// What bounds a model's activations. It starts zeroed.
typedef struct {
    td_square_sums *squares; // for td_scan_tensors to fill
    size_t count;
    double normed; // bounds every element that a norm of the residual gives
} td_bounds;

// For a model whose weights have their tensors. If the dtype does not depend on a bound, this asks
// for no squares. `wanted` may be TD_DTYPE_NONE, for "auto". Free the bounds even if this fails.
td_status td_bounds_prepare(td_bounds *bounds, const td_model *model, td_dtype wanted,
                            td_error *error);
void td_bounds_free(td_bounds *bounds);

// After the scan.
td_status td_choose_dtype(td_model *model, const td_bounds *bounds, td_dtype wanted,
                          td_error *error);

#endif
