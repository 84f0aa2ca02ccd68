// The passes of U-Nets that a lane has run lately, as CUDA graphs.
#ifndef TD_CUDA_IMAGES_UNET_GRAPHS_H
#define TD_CUDA_IMAGES_UNET_GRAPHS_H

#include "kernels/cuda/common/capture.h"
#include "kernels/ops/unet_plan.h"

#define TD_UNET_GRAPHS 32

// It has every address and size that its graph has. So it can outlive its model and its memory: it
// matches again only if the same are in their place.
typedef struct {
    td_unet net;
    td_tensor x;
    uint64_t last_used;    // 0 if it is free
    cudaGraphExec_t graph; // NULL until the pass comes again
} td_unet_graph;

// Zeroed, it is empty.
typedef struct {
    td_unet_graph passes[TD_UNET_GRAPHS];
    uint64_t uses;
} td_unet_graphs;

// Queues a pass. `walk` does so launch by launch, and `net` and `x` determine all that it touches.
td_status td_unet_graphs_run(td_unet_graphs *graphs, cudaStream_t stream, const td_unet *net,
                             const td_tensor *x, td_cuda_work *walk, void *context,
                             td_error *error);

void td_unet_graphs_forget(td_unet_graphs *graphs);

#endif
