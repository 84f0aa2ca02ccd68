// Finds the plans whose epilogue mistreats a special value. Some lose a NaN in their ReLU, and some
// turn -inf into 0 or NaN, and cuDNN's notes on its engines do not tell which.
//
// A plan convolves zeros, with a bias that begins with those two. So should the first pixel.
#include "kernels/cuda/cudnn/plan.h"

#define ALIGNMENT 256
#define PAIR_BYTES sizeof(double[2])

static uint64_t sign_bit(td_dtype dtype)
{
    return (uint64_t)1 << (8 * td_dtype_size(dtype) - 1);
}

static uint64_t infinity_bits(td_dtype dtype)
{
    return dtype == TD_F16    ? 0x7C00
           : dtype == TD_BF16 ? 0x7F80
           : dtype == TD_F32  ? 0x7F800000
                              : 0x7FF0000000000000;
}

td_status td_dnn_probe_open(td_dnn_probe *probe, const td_dnn *dnn,
                            const td_cuda_convolution *convolution, td_error *error)
{
    td_view *views = probe->convolution.views;

    probe->dnn = dnn;
    probe->convolution = *convolution;
    if (views[TD_BIAS].dtype == TD_DTYPE_NONE) {
        return TD_OK;
    }

    const td_dtype dtype = views[TD_BIAS].dtype;
    const size_t size = td_dtype_size(dtype);
    const size_t bias = TD_ROUND_UP(TD_DNN_CANDIDATES * PAIR_BYTES, ALIGNMENT);
    const size_t zeros = bias + TD_ROUND_UP(td_view_bytes(&views[TD_BIAS]), ALIGNMENT);
    const size_t bytes =
        zeros + TD_MAX(td_view_bytes(&views[TD_IMAGE]), td_view_bytes(&views[TD_FILTER]));
    const uint64_t minus_infinity = sign_bit(dtype) | infinity_bits(dtype);

    TD_CUDA_TRY(cudaMallocAsync((void **)&probe->block, bytes, dnn->stream));
    views[TD_BIAS].data = probe->block + bias;
    views[TD_IMAGE].data = views[TD_FILTER].data = probe->block + zeros;
    TD_CUDA_TRY(cudaMemsetAsync(probe->block, 0, bytes, dnn->stream));
    TD_CUDA_TRY(cudaMemsetAsync(probe->block + bias, 0xFF, size, dnn->stream));
    TD_CUDA_TRY(cudaMemcpyAsync(probe->block + bias + size, &minus_infinity, size,
                                cudaMemcpyHostToDevice, dnn->stream));
    return TD_OK;
}

td_status td_dnn_probe_run(const td_dnn_probe *probe, td_descriptor plan, int index,
                           td_error *error)
{
    const td_view *response = &probe->convolution.views[TD_RESPONSE];

    TD_TRY(td_dnn_execute(probe->dnn, plan, &probe->convolution, error));
    if (probe->block) {
        TD_CUDA_TRY(cudaMemcpyAsync(probe->block + index * PAIR_BYTES, response->data,
                                    2 * td_dtype_size(response->dtype), cudaMemcpyDeviceToDevice,
                                    probe->dnn->stream));
    }
    return TD_OK;
}

static bool is_right(const char *pair, td_dtype dtype, bool relu)
{
    const uint64_t sign = sign_bit(dtype);
    uint64_t first = 0;
    uint64_t second = 0;

    memcpy(&first, pair, td_dtype_size(dtype));
    memcpy(&second, pair + td_dtype_size(dtype), td_dtype_size(dtype));
    return (first & ~sign) > infinity_bits(dtype) &&
           (relu ? (second & ~sign) == 0 : second == (sign | infinity_bits(dtype)));
}

td_status td_dnn_probe_judge(bool *passed, const td_dnn_probe *probe, td_error *error)
{
    const td_dtype dtype = probe->convolution.views[TD_RESPONSE].dtype;
    char pairs[TD_DNN_CANDIDATES][PAIR_BYTES];

    if (probe->block) {
        TD_CUDA_TRY(cudaMemcpyAsync(pairs, probe->block, sizeof pairs, cudaMemcpyDeviceToHost,
                                    probe->dnn->stream));
    }
    TD_CUDA_TRY(cudaStreamSynchronize(probe->dnn->stream));
    for (int i = 0; i < TD_DNN_CANDIDATES; i++) {
        passed[i] = !probe->block || is_right(pairs[i], dtype, probe->convolution.relu);
    }
    return TD_OK;
}

void td_dnn_probe_close(td_dnn_probe *probe)
{
    if (probe->block) {
        cudaFreeAsync(probe->block, probe->dnn->stream);
    }
}
