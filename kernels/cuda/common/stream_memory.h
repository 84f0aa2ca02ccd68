// Memory that is taken and given back in the order of a stream's work. Some virtual GPUs have no
// pools for that. There it is plain memory, and giving it back waits for the device.
//
// Neither may happen while the stream is being captured.
#ifndef TD_CUDA_STREAM_MEMORY_H
#define TD_CUDA_STREAM_MEMORY_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

typedef struct {
    bool has_pools;
    cudaMemPool_t pool; // NULL for the device's default one
    cudaStream_t stream;
} td_stream_memory;

// For a stream of the current device, with its default pool. It holds nothing, and needs no
// closing.
cudaError_t td_stream_memory_init(td_stream_memory *memory, cudaStream_t stream);

cudaError_t td_stream_allocate(const td_stream_memory *memory, void **block, size_t size);

// The block stays valid for the work that was queued before.
void td_stream_free(const td_stream_memory *memory, void *block);

#endif
