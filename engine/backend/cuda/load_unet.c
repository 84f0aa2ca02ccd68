// Puts a U-Net on a GPU. Its weights go up as they are, and the loading lane packs them.
#include "engine/backend/cuda/runner.h"
#include "kernels/cuda/common/stream_memory.h"
#include "kernels/cuda/images/unet_weights.h"
#include "proto/core/alloc.h"

#define ALIGNMENT 256

typedef struct {
    td_unet net; // the model's shapes, for the op's rule, with no data
    td_unet packed;
    void *block;
} resident_unet;

static size_t room_for(const td_tensor *tensor)
{
    return TD_ROUND_UP(td_tensor_bytes(tensor), ALIGNMENT);
}

static td_status allocated(cudaError_t code, size_t bytes, td_error *error)
{
    if (code == cudaErrorMemoryAllocation) {
        return td_fail(error, TD_OUT_OF_MEMORY, "the GPU has no room for another %s",
                       td_bytes_text(bytes).text);
    }
    return code == cudaSuccess ? TD_OK : td_cuda_fail(error, code, "cudaMalloc");
}

// Moves a tensor from the host to `*next`, and that on.
static td_status upload(td_tensor *tensor, char **next, cudaStream_t stream, td_error *error)
{
    TD_CUDA_TRY(cudaMemcpyAsync(*next, tensor->data, td_tensor_bytes(tensor),
                                cudaMemcpyHostToDevice, stream));
    tensor->data = *next;
    *next += room_for(tensor);
    return TD_OK;
}

static td_status pack(resident_unet *self, td_unet net, char *staging, const td_cuda_lane *lane,
                      const atomic_bool *cancelled, td_error *error)
{
    for (int i = 0; i < td_unet_layer_count(&net); i++) {
        TD_TRY(td_check_cancelled(cancelled, error));
        TD_TRY(upload(&net.layers[i].weight, &staging, lane->stream, error));
        TD_TRY(upload(&net.layers[i].bias, &staging, lane->stream, error));
    }
    td_cuda_pack_unet(lane, &self->packed, self->block, &net);
    TD_CUDA_TRY(cudaGetLastError());
    TD_CUDA_TRY(cudaStreamSynchronize(lane->stream));
    return TD_OK;
}

// The staging memory is freed in stream order, because cudaFree would wait for the whole device.
static td_status fill(resident_unet *self, const td_cuda_device *device, const td_unet *net,
                      const atomic_bool *cancelled, td_error *error)
{
    const size_t bytes = td_cuda_shape_packed_unet(&self->packed, net, net->layers[0].weight.dtype);
    cudaStream_t stream = device->loading.stream;
    td_stream_memory memory;
    size_t staged = 0;
    void *staging;

    self->net = *net;
    self->net.packed = &self->packed;
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        staged += room_for(&net->layers[i].weight) + room_for(&net->layers[i].bias);
        self->net.layers[i].weight.data = self->net.layers[i].bias.data = NULL;
    }
    TD_CUDA_TRY(cudaSetDevice(device->ordinal));
    TD_CUDA_TRY(td_stream_memory_init(&memory, stream));
    TD_TRY(allocated(cudaMalloc(&self->block, bytes), bytes, error));
    TD_TRY(allocated(td_stream_allocate(&memory, &staging, staged), staged, error));

    const td_status status = pack(self, *net, staging, &device->loading, cancelled, error);
    td_stream_free(&memory, staging);
    cudaStreamSynchronize(stream);
    return status;
}

td_status td_cuda_load_unet(td_unet **loaded, td_device *device, const td_unet *net,
                            const atomic_bool *cancelled, td_error *error)
{
    resident_unet *self = TD_NEW(resident_unet, 1);

    if (!self) {
        return td_fail_memory(error);
    }
    if (fill(self, (td_cuda_device *)device, net, cancelled, error) != TD_OK) {
        td_cuda_judge_failed_load((td_cuda_device *)device, error);
        td_cuda_unload_unet(&self->net, device);
        return error->status;
    }
    *loaded = &self->net;
    return TD_OK;
}

void td_cuda_unload_unet(td_unet *loaded, td_device *device)
{
    resident_unet *self = TD_CONTAINER_OF(loaded, resident_unet, net);

    cudaSetDevice(((td_cuda_device *)device)->ordinal);
    cudaFree(self->block);
    cudaGetLastError(); // or the error of a failed load would fail the next one
    td_free(self);
}
