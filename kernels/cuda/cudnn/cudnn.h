// Convolutions through cuDNN's graph API: one stream's handle, workspace and cache of plans.
#ifndef TD_CUDA_CUDNN_CUDNN_H
#define TD_CUDA_CUDNN_CUDNN_H

#include "kernels/cuda/images/convolution.h"

// cuDNN's kernels count in 32 bits. With these limits, no offset of theirs overflows.
#define TD_CUDNN_MAX_BYTES INT32_MAX
#define TD_CUDNN_MAX_STEP INT16_MAX // of a stride, padding or dilation

typedef struct td_cudnn td_cudnn;

// NULL if the host has no memory.
td_cudnn *td_cudnn_new(size_t workspace_bytes);

// The stream must be idle, and no graph that was captured from it may run again.
void td_cudnn_free(td_cudnn *cudnn);

// Loads the library and takes the workspace, unless that is done. After a failure it tries anew.
td_status td_cudnn_start(td_cudnn *cudnn, cudaStream_t stream, td_error *error);

// As td_cuda_try_convolution, for views that are not empty and are below 2 GiB.
td_status td_cudnn_convolve(td_cudnn *cudnn, const td_cuda_convolution *convolution, bool *ran,
                            td_error *error);

#endif
