// Opens and closes a lane's state for images.
#include "kernels/cuda/images/images.h"

#include "proto/core/alloc.h"

td_status td_cuda_images_open(td_cuda_images **opened, size_t workspace_bytes, td_error *error)
{
    td_cuda_images *images = TD_NEW(td_cuda_images, 1);

    if (!images || !(images->cudnn = td_cudnn_new(workspace_bytes))) {
        td_free(images);
        return td_fail_memory(error);
    }
    *opened = images;
    return TD_OK;
}

void td_cuda_images_close(td_cuda_images *images)
{
    td_unet_graphs_forget(&images->unet_graphs);
    td_cudnn_free(images->cudnn);
    td_free(images);
}
