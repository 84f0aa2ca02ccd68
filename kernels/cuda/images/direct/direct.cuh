// What the direct convolutions share.
#ifndef TD_CUDA_IMAGES_DIRECT_DIRECT_CUH
#define TD_CUDA_IMAGES_DIRECT_DIRECT_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/images/bundles.cuh"
#include "kernels/cuda/images/direct/direct.h"

constexpr int GROUP_WARPS = 4; // that multiply together
constexpr int WARP_CHANNELS = 16;
constexpr int GROUP_CHANNELS = GROUP_WARPS * WARP_CHANNELS;

// What all of them need of a convolution.
inline bool suits_direct(const td_cuda_convolution &convolution)
{
    const td_view &response = convolution.views[TD_RESPONSE];
    const td_view &image = convolution.views[TD_IMAGE];

    return convolution.result == TD_RESPONSE && convolution.groups == 1 &&
           td_dtype_size(response.dtype) == 2 && image.dtype == response.dtype &&
           convolution.views[TD_FILTER].dtype == response.dtype && image.channels > 0 &&
           response.images * td_view_pixels(&response) <= INT32_MAX;
}

// What follows the sums of a warp's channels.
struct direct_epilogue {
    td_view bias;
    float least;

    direct_epilogue(const td_cuda_convolution &convolution)
        : bias(convolution.views[TD_BIAS]), least(convolution.relu ? 0 : -INFINITY)
    {
    }

    __device__ float bias_of(int channel) const
    {
        float value = 0;

        if (channel < bias.channels) {
            visit_reals(bias.data, bias.dtype,
                        [&](const auto *values) { value = convert<float>(values[channel]); });
        }
        return value;
    }

    // Two pixels of a channel. A NaN stays one.
    template <typename T>
    __device__ uint32_t finish(float low, float high, float own_bias) const
    {
        uint32_t pair = pack<T>(low + own_bias, high + own_bias);

        if constexpr (std::is_same_v<T, half>) {
            asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack<T>(least, least)));
        } else {
            asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack<T>(least, least)));
        }
        return pair;
    }
};

#endif
