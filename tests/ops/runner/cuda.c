// The first GPU as the runner's device.
#include "tests/ops/runner/device.h"

#if TD_WITH_CUDA
#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/images/images.h"

#define CONV_WORKSPACE ((size_t)256 << 20)

static td_cuda_lane lane;
static td_fault *fault;

static void must(cudaError_t code)
{
    if (code != cudaSuccess) {
        give_up(cudaGetErrorString(code));
    }
}

static void open_cuda(void)
{
    struct cudaDeviceProp properties;
    td_error error;

    must(cudaSetDevice(0));
    must(cudaGetDeviceProperties(&properties, 0));
    lane.multiprocessors = properties.multiProcessorCount;
    lane.shared_memory = properties.sharedMemPerBlockOptin;
    must(td_cuda_has_dependent_launch(&lane.dependent_launch));
    must(td_cuda_has_wide_products(&lane.wide_products));
    must(cudaStreamCreateWithFlags(&lane.stream, cudaStreamNonBlocking));
    must(cudaHostAlloc((void **)&fault, sizeof *fault, cudaHostAllocMapped));
    if (td_gemm_open(&lane.gemm, &error) != TD_OK ||
        td_cuda_images_open(&lane.images, CONV_WORKSPACE, &error) != TD_OK) {
        give_up(error.message);
    }
}

static void close_cuda(void)
{
    td_cuda_images_close(lane.images);
    td_gemm_close(lane.gemm);
    must(cudaFreeHost(fault));
    must(cudaStreamDestroy(lane.stream));
}

static const char *variant_name(int index)
{
    return index == 0 ? "cuda" : NULL;
}

static char *allocate(size_t bytes)
{
    void *block;

    must(cudaMallocAsync(&block, bytes, lane.stream));
    return block;
}

static void release(void *block)
{
    must(cudaFreeAsync(block, lane.stream));
}

static void fill(void *block, int byte, size_t bytes)
{
    must(cudaMemsetAsync(block, byte, bytes, lane.stream));
}

static void copy(void *to, const void *from, size_t bytes)
{
    must(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, lane.stream));
    must(cudaStreamSynchronize(lane.stream));
}

static td_status run_captured(td_op_call *call, td_error *error)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;

    must(cudaStreamBeginCapture(lane.stream, cudaStreamCaptureModeThreadLocal));
    const td_status status = td_op_run_on_cuda(call, error);
    must(cudaStreamEndCapture(lane.stream, &graph));
    must(cudaGraphInstantiate(&executable, graph, 0));
    must(cudaGraphLaunch(executable, lane.stream));
    must(cudaGraphExecDestroy(executable));
    must(cudaGraphDestroy(graph));
    return status;
}

static td_status run(td_op_call *call, int variant, bool captured, td_error *error)
{
    (void)variant;
    *fault = (td_fault){0};
    call->cuda = &lane;
    call->fault = fault;

    const td_status status = captured ? run_captured(call, error) : td_op_run_on_cuda(call, error);
    must(cudaStreamSynchronize(lane.stream));
    return status == TD_OK && fault->raised ? td_op_report_fault(fault, error) : status;
}

const test_device cuda_device = {open_cuda, close_cuda, variant_name, allocate,
                                 release,   fill,       copy,         run};
#else
static void open_cuda(void)
{
    give_up("this build has no CUDA back end");
}

const test_device cuda_device = {.open = open_cuda};
#endif
