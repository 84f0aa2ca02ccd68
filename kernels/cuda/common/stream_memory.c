// Allocates from a pool, or plainly where there is none.
#include "kernels/cuda/common/stream_memory.h"

cudaError_t td_stream_memory_init(td_stream_memory *memory, cudaStream_t stream)
{
    int ordinal;
    int has_pools = 0;
    cudaError_t code = cudaGetDevice(&ordinal);

    if (code == cudaSuccess) {
        code = cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, ordinal);
    }
    *memory = (td_stream_memory){.has_pools = has_pools, .stream = stream};
    return code;
}

cudaError_t td_stream_allocate(const td_stream_memory *memory, void **block, size_t size)
{
    if (!memory->has_pools) {
        return cudaMalloc(block, size);
    }
    return memory->pool ? cudaMallocFromPoolAsync(block, size, memory->pool, memory->stream)
                        : cudaMallocAsync(block, size, memory->stream);
}

void td_stream_free(const td_stream_memory *memory, void *block)
{
    if (memory->has_pools) {
        cudaFreeAsync(block, memory->stream);
    } else {
        cudaStreamSynchronize(memory->stream); // cudaFree does not promise to wait
        cudaFree(block);
    }
}
