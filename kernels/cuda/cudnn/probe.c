// Finds the plans that mistreat a special value. Some lose a NaN in their ReLU, some turn -inf into
// 0 or NaN, and some let a NaN into a neighbouring group. cuDNN's notes do not tell which.
//
// A plan convolves zeros, with a bias that begins with those two. So should the first pixel. Then
// it convolves NaN in all groups but the first, whose result should still be zero.
#include "kernels/cuda/cudnn/plan.h"

#define ALIGNMENT 256

// The first values of a plan's results, in their own dtype.
typedef struct {
    char of_epilogue[2 * sizeof(double)];
    char of_groups[sizeof(double)];
} sample;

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

static td_status plant_in_bias(td_view *bias, char *room, cudaStream_t stream, td_error *error)
{
    const size_t size = td_dtype_size(bias->dtype);
    const uint64_t minus_infinity = sign_bit(bias->dtype) | infinity_bits(bias->dtype);

    bias->data = room;
    TD_CUDA_TRY(cudaMemsetAsync(room, 0xFF, size, stream));
    TD_CUDA_TRY(
        cudaMemcpyAsync(room + size, &minus_infinity, size, cudaMemcpyHostToDevice, stream));
    return TD_OK;
}

static td_status plant_in_groups(td_view *x, int64_t groups, char *room, cudaStream_t stream,
                                 td_error *error)
{
    const size_t pixel = x->channels * td_dtype_size(x->dtype);

    x->data = room;
    TD_CUDA_TRY(cudaMemsetAsync(room, 0xFF, td_view_bytes(x), stream));
    TD_CUDA_TRY(
        cudaMemset2DAsync(room, pixel, 0, pixel / groups, td_view_bytes(x) / pixel, stream));
    return TD_OK;
}

td_status td_dnn_probe_open(td_dnn_probe *probe, const td_dnn *dnn,
                            const td_cuda_convolution *convolution, td_error *error)
{
    const td_view *views = convolution->views;
    const td_role input = convolution->result == TD_IMAGE ? TD_RESPONSE : TD_IMAGE;

    *probe = (td_dnn_probe){
        dnn,
        .of_epilogue = *convolution,
        .of_groups = *convolution,
        .tries_epilogue = views[TD_BIAS].dtype != TD_DTYPE_NONE,
        .tries_groups = convolution->groups > 1 && convolution->result != TD_FILTER,
    };
    if (!probe->tries_epilogue && !probe->tries_groups) {
        return TD_OK;
    }

    const size_t bias_bytes = probe->tries_epilogue ? td_view_bytes(&views[TD_BIAS]) : 0;
    const size_t input_bytes = td_view_bytes(&views[input]);
    const size_t most = TD_MAX(TD_MAX(input_bytes, td_view_bytes(&views[TD_FILTER])), bias_bytes);
    const size_t bias = TD_ROUND_UP(TD_DNN_CANDIDATES * sizeof(sample), ALIGNMENT);
    const size_t zeros = bias + TD_ROUND_UP(bias_bytes, ALIGNMENT);
    const size_t groups = zeros + TD_ROUND_UP(most, ALIGNMENT);

    TD_CUDA_TRY(td_stream_memory_init(&probe->memory, dnn->stream));
    TD_CUDA_TRY(td_stream_allocate(&probe->memory, (void **)&probe->block,
                                   groups + (probe->tries_groups ? input_bytes : 0)));
    TD_CUDA_TRY(cudaMemsetAsync(probe->block, 0, groups, dnn->stream));
    for (td_role role = 0; role < TD_ROLE_COUNT; role++) {
        if (role != convolution->result) {
            probe->of_epilogue.views[role].data = probe->block + zeros;
            probe->of_groups.views[role].data = probe->block + zeros;
        }
    }
    if (probe->tries_epilogue) {
        TD_TRY(plant_in_bias(&probe->of_epilogue.views[TD_BIAS], probe->block + bias, dnn->stream,
                             error));
    }
    if (probe->tries_groups) {
        TD_TRY(plant_in_groups(&probe->of_groups.views[input], convolution->groups,
                               probe->block + groups, dnn->stream, error));
    }
    return TD_OK;
}

static td_status run_trial(char *values, int count, const td_dnn *dnn, td_descriptor plan,
                           const td_cuda_convolution *trial, td_error *error)
{
    const td_view *result = &trial->views[trial->result];

    TD_TRY(td_dnn_execute(dnn, plan, trial, error));
    TD_CUDA_TRY(cudaMemcpyAsync(values, result->data, count * td_dtype_size(result->dtype),
                                cudaMemcpyDeviceToDevice, dnn->stream));
    return TD_OK;
}

td_status td_dnn_probe_run(const td_dnn_probe *probe, td_descriptor plan, int index,
                           td_error *error)
{
    if (!probe->block) {
        return td_dnn_execute(probe->dnn, plan, &probe->of_epilogue, error);
    }

    sample *own = (sample *)probe->block + index;
    if (probe->tries_epilogue) {
        TD_TRY(run_trial(own->of_epilogue, 2, probe->dnn, plan, &probe->of_epilogue, error));
    }
    if (probe->tries_groups) {
        TD_TRY(run_trial(own->of_groups, 1, probe->dnn, plan, &probe->of_groups, error));
    }
    return TD_OK;
}

static uint64_t bits_at(const char *values, int index, td_dtype dtype)
{
    uint64_t bits = 0;

    memcpy(&bits, values + index * td_dtype_size(dtype), td_dtype_size(dtype));
    return bits;
}

static bool is_right(const sample *own, const td_dnn_probe *probe)
{
    const td_dtype dtype = probe->of_epilogue.views[probe->of_epilogue.result].dtype;
    const uint64_t sign = sign_bit(dtype);
    const uint64_t second = bits_at(own->of_epilogue, 1, dtype);
    const bool keeps_nan = (bits_at(own->of_epilogue, 0, dtype) & ~sign) > infinity_bits(dtype);
    const bool keeps_infinity =
        probe->of_epilogue.relu ? (second & ~sign) == 0 : second == (sign | infinity_bits(dtype));

    return (!probe->tries_epilogue || (keeps_nan && keeps_infinity)) &&
           (bits_at(own->of_groups, 0, dtype) & ~sign) == 0;
}

td_status td_dnn_probe_judge(bool *passed, const td_dnn_probe *probe, td_error *error)
{
    sample samples[TD_DNN_CANDIDATES] = {0};

    if (probe->block) {
        TD_CUDA_TRY(cudaMemcpyAsync(samples, probe->block, sizeof samples, cudaMemcpyDeviceToHost,
                                    probe->dnn->stream));
    }
    TD_CUDA_TRY(cudaStreamSynchronize(probe->dnn->stream));
    for (int i = 0; i < TD_DNN_CANDIDATES; i++) {
        passed[i] = is_right(&samples[i], probe);
    }
    return TD_OK;
}

void td_dnn_probe_close(td_dnn_probe *probe)
{
    if (probe->block) {
        td_stream_free(&probe->memory, probe->block);
    }
}
