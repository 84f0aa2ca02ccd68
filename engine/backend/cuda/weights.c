// Puts a checkpoint's weights on a GPU, in the type and the layout that its kernels read.
#include "engine/backend/cuda/runner.h"

// The file's bytes go up as they are, and the device converts them.
static td_status upload(td_cuda_runner *runner, size_t index, void *staging,
                        const atomic_bool *cancelled, td_error *error)
{
    const td_stored_weight *stored = &runner->model->weights[index];
    const td_model_shape *shape = &runner->model->shape;
    td_weight *weight = &runner->state.weights[index];
    cudaStream_t stream = runner->device->loading.stream;

    TD_TRY(td_check_cancelled(cancelled, error));
    *weight = td_weight_layout(stored);
    TD_TRY(td_cuda_allocate(runner, &weight->data, 1, td_weight_bytes(stored, shape), error));
    TD_CUDA_TRY(cudaMemcpyAsync(staging, stored->tensor->data, stored->tensor->size,
                                cudaMemcpyHostToDevice, stream));
    td_cuda_convert(*weight, td_weight_dtype(stored, shape), staging, stored->tensor->dtype,
                    stored->rows, stored->columns, stored->form == TD_STORED_TRANSPOSED, stream);
    TD_CUDA_TRY(cudaGetLastError());
    return TD_OK;
}

// The staging memory is freed in stream order, because cudaFree would wait for the whole device.
td_status td_cuda_upload_weights(td_cuda_runner *runner, const atomic_bool *cancelled,
                                 td_error *error)
{
    const td_model *model = runner->model;
    cudaStream_t stream = runner->device->loading.stream;
    td_status status = TD_OK;
    size_t largest = 0;
    void *staging;

    for (size_t i = 0; i < model->weight_count; i++) {
        largest = TD_MAX(largest, model->weights[i].tensor->size);
    }
    TD_CUDA_TRY(cudaMallocAsync(&staging, largest, stream));
    for (size_t i = 0; i < model->weight_count && status == TD_OK; i++) {
        status = upload(runner, i, staging, cancelled, error);
    }
    cudaFreeAsync(staging, stream);
    cudaStreamSynchronize(stream);
    return status;
}
