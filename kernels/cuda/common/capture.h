// Records what is queued on a stream as a CUDA graph.
#ifndef TD_CUDA_CAPTURE_H
#define TD_CUDA_CAPTURE_H

#include "kernels/cuda/common/lane.h"

typedef td_status td_cuda_work(void *context, td_error *error);

// None of what `work` queues is run. Other threads go on as usual.
td_status td_cuda_capture(cudaGraphExec_t *executable, cudaStream_t stream, td_cuda_work *work,
                          void *context, td_error *error);

// The graph that the stream is being captured into, or NULL.
cudaGraph_t td_cuda_graph_in_capture(cudaStream_t stream);

#endif
