// Turns a U-Net as a file stores it into one that is ready to run.
#ifndef TD_MODEL_UNET_FOLD_H
#define TD_MODEL_UNET_FOLD_H

#include "kernels/ops/unet_plan.h"

// A batch norm. Without one, all of these are absent. With one, gamma and beta may be.
typedef struct {
    td_tensor mean;
    td_tensor variance;
    td_tensor gamma;
    td_tensor beta;
} td_stored_norm;

// Its tensors are checked, and are in F32, F16 or BF16 at any alignment.
typedef struct {
    td_unet net;
    td_stored_norm norms[TD_MAX_UNET_LAYERS]; // the one that follows each layer
    double epsilon;
} td_stored_unet;

// `net` and `dtype` are as in td_unet_read.
td_status td_unet_fold(td_unet *net, const td_stored_unet *stored, td_dtype dtype, td_error *error);

#endif
