// The one pass over a checkpoint's tensors that precedes their loading.
#ifndef TD_MODEL_SCAN_H
#define TD_MODEL_SCAN_H

#include "engine/model/checkpoint/shards.h"
#include "engine/model/parallel.h"

// Asks, of a stored matrix, for sums[output] += scales[input] * weight[output, input]^2.
typedef struct {
    float *scales; // NULL asks for nothing
    double *sums;
    bool transposed; // it is stored as [inputs, outputs]
} td_square_sums;

// Sets each tensor's digest and largest magnitude. `squares` is NULL, or has one for each tensor.
td_status td_scan_tensors(td_shards *shards, const td_square_sums *squares, td_readers readers,
                          td_error *error);

// For a scanned tensor.
td_status td_check_finite(const td_stored_tensor *tensor, td_error *error);

#endif
