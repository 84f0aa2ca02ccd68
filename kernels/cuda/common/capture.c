// Captures streams.
#include "kernels/cuda/common/capture.h"

td_status td_cuda_capture(cudaGraphExec_t *executable, cudaStream_t stream, td_cuda_work *work,
                          void *context, td_error *error)
{
    cudaError_t code = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    td_status status = TD_OK;
    cudaGraph_t graph = NULL;

    *executable = NULL;
    if (code == cudaSuccess) {
        status = work(context, error);
        code = cudaStreamEndCapture(stream, &graph);
    }
    if (status == TD_OK && code == cudaSuccess) {
        code = cudaGraphInstantiateWithFlags(executable, graph, 0);
    }
    if (graph) {
        cudaGraphDestroy(graph);
    }

    // The runtime keeps a thread's last error, and the next launch would report it.
    cudaGetLastError();
    TD_TRY(status);
    return code == cudaSuccess ? TD_OK : td_cuda_fail(error, code, "the capture of a graph");
}

cudaGraph_t td_cuda_graph_in_capture(cudaStream_t stream)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t graph = NULL;

#if CUDART_VERSION >= 13000
    cudaStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL, NULL);
#else
    cudaStreamGetCaptureInfo(stream, &status, NULL, &graph, NULL, NULL);
#endif
    return status == cudaStreamCaptureStatusActive ? graph : NULL;
}
