// The making of one plan: a convolution's graph, and the fastest of cuDNN's ways to run it.
#ifndef TD_CUDA_CUDNN_PLAN_H
#define TD_CUDA_CUDNN_PLAN_H

#include "kernels/cuda/common/stream_memory.h"
#include "kernels/cuda/cudnn/library.h"
#include "kernels/cuda/images/convolution.h"

#define TD_DNN_CANDIDATES 12 // the most that are timed

// ---- graph.c ----

td_status td_dnn_describe(td_descriptor *graph, td_dnn_bag *bag,
                          const td_cuda_convolution *convolution, td_error *error);

// Queues a plan of that graph, on the convolution's data.
td_status td_dnn_execute(const td_dnn *dnn, td_descriptor plan,
                         const td_cuda_convolution *convolution, td_error *error);

// ---- probe.c ----

typedef struct {
    const td_dnn *dnn;
    td_cuda_convolution of_epilogue;
    td_cuda_convolution of_groups;
    bool tries_epilogue;
    bool tries_groups;
    td_stream_memory memory;
    char *block; // on the device. NULL if it tries neither, and every plan passes
} td_dnn_probe;

// `probe` is zeroed. Close it even if this fails. A response with a bias has at least two channels.
td_status td_dnn_probe_open(td_dnn_probe *probe, const td_dnn *dnn,
                            const td_cuda_convolution *convolution, td_error *error);
void td_dnn_probe_close(td_dnn_probe *probe);

// Queues a run or two of a candidate, which overwrite the convolution's result.
td_status td_dnn_probe_run(const td_dnn_probe *probe, td_descriptor plan, int index,
                           td_error *error);

// Waits for the stream, and gives a verdict for each index.
td_status td_dnn_probe_judge(bool *passed, const td_dnn_probe *probe, td_error *error);

// ---- autotune.c ----

// Times the candidates on the convolution's data, and puts the best in the graph's bag. Fails
// with TD_UNSUPPORTED if there are none.
td_status td_dnn_autotune(td_descriptor *plan, td_dnn_bag *bag, td_descriptor graph,
                          const td_cuda_convolution *convolution, td_error *error);

#endif
