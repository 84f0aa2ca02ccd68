// What a lane for tensors keeps for the ops on images. One thread at a time uses it.
#ifndef TD_CUDA_IMAGES_IMAGES_H
#define TD_CUDA_IMAGES_IMAGES_H

#include "kernels/cuda/cudnn/cudnn.h"
#include "kernels/cuda/images/unet_graphs.h"
#include "kernels/ops/cost.h"

// What the op that is being queued has given to the plain convolution.
typedef struct {
    const td_device_speed *speed; // NULL if none is counted
    double seconds;
    double limit;
} td_plain_time;

typedef struct td_cuda_images {
    td_cudnn *cudnn;
    td_unet_graphs unet_graphs;
    td_plain_time plain_time;
} td_cuda_images;

// It takes nothing from the device yet. A convolution may use `workspace_bytes` there.
td_status td_cuda_images_open(td_cuda_images **opened, size_t workspace_bytes, td_error *error);

// The lane's stream must be idle.
void td_cuda_images_close(td_cuda_images *images);

#endif
