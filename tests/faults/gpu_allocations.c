// Stands between the daemon and each call of the CUDA runtime that takes memory.
#include "tests/faults/allocations.h"

#if TD_WITH_CUDA
#include <cuda_runtime_api.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.

// The first parameter is `made`.
#define WRAP_MAKER(name, parameters, ...)                                                          \
    WRAP(cudaError_t, name, parameters)                                                            \
    {                                                                                              \
        const cudaError_t code = td_is_refused() ? run_out() : __real_##name(made, __VA_ARGS__);   \
                                                                                                   \
        td_count_block(code == cudaSuccess ? *made : NULL, 1);                                     \
        return code;                                                                               \
    }

// The first parameter is `made`. It counts as freed even on a device that has failed.
#define WRAP_FREER(name, parameters, ...)                                                          \
    WRAP(cudaError_t, name, parameters)                                                            \
    {                                                                                              \
        td_count_block(made, -1);                                                                  \
        return __real_##name(__VA_ARGS__);                                                         \
    }

static cudaError_t run_out(void);

// clang-format off
WRAP_MAKER(cudaMalloc, (void **made, size_t size), size)
WRAP_MAKER(cudaMallocHost, (void **made, size_t size), size)
WRAP_MAKER(cudaMallocAsync, (void **made, size_t size, cudaStream_t stream), size, stream)
WRAP_MAKER(cudaMallocFromPoolAsync, (void **made, size_t size, cudaMemPool_t pool, cudaStream_t stream),
           size, pool, stream)
WRAP_MAKER(cudaMemPoolCreate, (cudaMemPool_t *made, const struct cudaMemPoolProps *properties),
           properties)
WRAP_MAKER(cudaEventCreateWithFlags, (cudaEvent_t *made, unsigned flags), flags)
WRAP_MAKER(cudaStreamCreateWithPriority, (cudaStream_t *made, unsigned flags, int priority),
           flags, priority)
WRAP_MAKER(cudaGraphInstantiateWithFlags,
           (cudaGraphExec_t *made, cudaGraph_t graph, unsigned long long flags), graph, flags)

WRAP_FREER(cudaFree, (void *made), made)
WRAP_FREER(cudaFreeHost, (void *made), made)
WRAP_FREER(cudaFreeAsync, (void *made, cudaStream_t stream), made, stream)
WRAP_FREER(cudaMemPoolDestroy, (cudaMemPool_t made), made)
WRAP_FREER(cudaEventDestroy, (cudaEvent_t made), made)
WRAP_FREER(cudaStreamDestroy, (cudaStream_t made), made)
WRAP_FREER(cudaGraphExecDestroy, (cudaGraphExec_t made), made)
// clang-format on

// A real refusal, so that it also becomes the thread's last error.
static cudaError_t run_out(void)
{
    void *block;

    return __real_cudaMalloc(&block, (size_t)1 << 60);
}
// NOLINTEND(bugprone-reserved-identifier)
#endif
