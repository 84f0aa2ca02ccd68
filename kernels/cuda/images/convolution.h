// Convolutions of interleaved images, for the ops and the U-Net.
#ifndef TD_CUDA_IMAGES_CONVOLUTION_H
#define TD_CUDA_IMAGES_CONVOLUTION_H

#include "kernels/cuda/images/view.h"

#ifdef __cplusplus
extern "C" {
#endif

// A filter slides over an image, and gives a response. The gradients run that backwards.
typedef enum {
    TD_RESPONSE,
    TD_IMAGE,
    TD_FILTER,
    TD_BIAS,
    TD_ROLE_COUNT,
} td_role;

// The views are interleaved and aligned to 16 bytes, and all but the bias have one dtype.
typedef struct {
    td_view views[TD_ROLE_COUNT];
    td_role result; // is made from the other two of the first three
    td_window windows[TD_IMAGE_AXES];
    int64_t groups;
    bool relu; // only a response has this or a bias, and it has this only after one
    bool tf32;
} td_cuda_convolution;

// At any size, even with nothing to sum, but slowly. It takes no bias.
void td_cuda_convolve_plainly(const td_cuda_lane *lane, const td_cuda_convolution *convolution);

#ifdef __cplusplus
}
#endif

#endif
