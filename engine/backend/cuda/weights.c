// Puts a model's weights on a GPU. Each reader makes a piece in one of its two pinned buffers while
// the other is being copied, so the host holds a few MiB whatever the model's size.
#include "engine/backend/cpu/host.h"
#include "engine/backend/cuda/runner.h"

enum {
    BUFFERS = 2 * TD_MAX_READERS
};

typedef struct {
    const td_cuda_runner *runner;
    cudaEvent_t copied[BUFFERS];     // marks the end of each buffer's last copy
    unsigned pieces[TD_MAX_READERS]; // that each reader has made
    char *unquantized;               // on the GPU: a twin of the buffers
} upload;

// The dtype in which a piece that the GPU quantizes can travel with no rounding, if there is one.
static td_dtype unquantized_dtype(const td_piece *piece)
{
    const td_recipe *recipe = piece->recipe;
    td_dtype dtype = TD_DTYPE_NONE;

    for (int i = 0; i < recipe->part_count && td_cuda_can_quantize(piece->format); i++) {
        const td_dtype stored = recipe->parts[i].tensor->header->dtype;

        if (stored != TD_F16 && stored != TD_BF16 && stored != TD_F32) {
            return TD_DTYPE_NONE;
        }
        dtype = i == 0 || stored == dtype ? stored : TD_F32;
    }
    return dtype;
}

static td_status copy_piece(const upload *self, const td_piece *piece, size_t index, void *scratch,
                            td_error *error)
{
    const td_cuda_device *device = self->runner->device;
    const td_weight *weight = &self->runner->weights[piece->weight];
    const size_t line_bytes = td_piece_line_bytes(piece);
    char *buffer = (char *)device->staging + index * TD_MAX_PIECE_BYTES;

    TD_TRY(td_piece_make(piece, buffer, line_bytes, scratch, error));
    TD_CUDA_TRY(cudaMemcpy2DAsync(td_piece_place(piece, weight), td_piece_pitch(piece, weight),
                                  buffer, line_bytes, line_bytes, (size_t)td_piece_lines(piece),
                                  cudaMemcpyHostToDevice, device->loading.stream));
    return TD_OK;
}

// The host would take many times as long to find the same codes.
static td_status quantize_piece(const upload *self, const td_piece *piece, size_t index,
                                void *scratch, td_error *error)
{
    const td_cuda_device *device = self->runner->device;
    const td_weight *weight = &self->runner->weights[piece->weight];
    const td_weight copy = {self->unquantized + index * TD_MAX_PIECE_BYTES, piece->rows,
                            piece->columns, TD_PLAIN};
    char *buffer = (char *)device->staging + index * TD_MAX_PIECE_BYTES;
    td_piece plain = *piece;

    plain.format = TD_PLAIN;
    plain.dtype = unquantized_dtype(piece);
    TD_TRY(td_piece_make(&plain, buffer, td_piece_line_bytes(&plain), scratch, error));
    TD_CUDA_TRY(cudaMemcpyAsync(copy.data, buffer, plain.rows * td_piece_line_bytes(&plain),
                                cudaMemcpyHostToDevice, device->loading.stream));
    td_cuda_quantize(&device->loading, td_piece_place(piece, weight), td_piece_pitch(piece, weight),
                     piece->format, copy, plain.dtype);
    TD_CUDA_TRY(cudaGetLastError());
    return TD_OK;
}

static td_status upload_piece(void *context, const td_piece *piece, int reader, void *scratch,
                              td_error *error)
{
    upload *self = context;
    const td_cuda_device *device = self->runner->device;
    const size_t index = 2 * (size_t)reader + self->pieces[reader]++ % 2;

    TD_CUDA_TRY(cudaSetDevice(device->ordinal));
    TD_CUDA_TRY(cudaEventSynchronize(self->copied[index]));
    TD_TRY((unquantized_dtype(piece) == TD_DTYPE_NONE ? copy_piece : quantize_piece)(
        self, piece, index, scratch, error));
    TD_CUDA_TRY(cudaEventRecord(self->copied[index], device->loading.stream));
    return TD_OK;
}

static td_status upload_all(upload *self, const atomic_bool *cancelled, td_error *error)
{
    const td_model *model = self->runner->model;
    td_cuda_device *device = self->runner->device;

    // While the device serves, its workers need cores too.
    const td_readers readers = {td_usable_cores() / (cancelled ? 2 : 1), cancelled};

    // It lasts as long as the device, because freeing it would wait for all of the device's work.
    if (!device->staging) {
        TD_CUDA_TRY(cudaMallocHost(&device->staging, BUFFERS * TD_MAX_PIECE_BYTES));
    }
    for (int i = 0; i < BUFFERS; i++) {
        TD_CUDA_TRY(cudaEventCreateWithFlags(&self->copied[i], cudaEventDisableTiming));
    }
    return td_for_each_piece(model->weights, model->weight_count, model->shape.dtype, readers,
                             upload_piece, self, error);
}

td_status td_cuda_upload_weights(td_cuda_runner *runner, const atomic_bool *cancelled,
                                 td_error *error)
{
    const td_model *model = runner->model;
    upload self = {.runner = runner};

    for (size_t i = 0; i < model->weight_count; i++) {
        td_weight *weight = &runner->weights[i];

        TD_TRY(td_check_cancelled(cancelled, error));
        *weight = td_weight_layout(&model->weights[i]);
        TD_TRY(td_cuda_allocate(runner, &weight->data, 1,
                                td_weight_bytes(&model->weights[i], model->shape.dtype), error));
        if (td_cuda_can_quantize(weight->format) && !self.unquantized) {
            TD_TRY(td_cuda_allocate(runner, &self.unquantized, BUFFERS, TD_MAX_PIECE_BYTES, error));
        }
    }

    const td_status status = upload_all(&self, cancelled, error);
    const cudaError_t code = cudaStreamSynchronize(runner->device->loading.stream);
    for (int i = 0; i < BUFFERS && self.copied[i]; i++) {
        cudaEventDestroy(self.copied[i]);
    }
    TD_TRY(status);
    TD_CUDA_TRY(code);
    return TD_OK;
}
