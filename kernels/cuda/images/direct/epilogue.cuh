// What follows the sums of a convolution that is 16 or 32 bits wide: a bias, and any activation.
#ifndef TD_CUDA_IMAGES_DIRECT_EPILOGUE_CUH
#define TD_CUDA_IMAGES_DIRECT_EPILOGUE_CUH

#include "kernels/cuda/images/bundles.cuh"
#include "kernels/cuda/step/sink.cuh"

// Keeps the compiler from working an address out again for each access near it.
template <typename T>
__device__ inline const T *pinned(const T *global)
{
    asm("" : "+l"(global));
    __builtin_assume(__isGlobal(global));
    return global;
}

// One copy serves all of a thread's sums.
static __device__ __noinline__ float activate_apart(float value, td_activation activation)
{
    return activate(value, activation);
}

struct planar_epilogue {
    const void *bias;
    td_dtype bias_dtype;
    bool is_smooth; // it has an activation other than ReLU
    td_activation activation;
    float least;

    planar_epilogue(const td_epilogue &given)
        : bias(given.bias.data), bias_dtype(given.bias.dtype),
          is_smooth(given.activates && given.activation != TD_RELU), activation(given.activation),
          least(given.activates && !is_smooth ? 0 : -INFINITY)
    {
    }

    static bool takes(const td_epilogue &given)
    {
        return given.bias.dtype != TD_F64;
    }

    // A thread asks for these early and converts them late, so that it never waits for them alone.
    __device__ uint32_t bias_bits(unsigned channel) const
    {
        uint32_t bits = 0;

        if (bias_dtype == TD_F32) {
            bits = static_cast<const uint32_t *>(bias)[channel];
        } else if (bias_dtype != TD_DTYPE_NONE) {
            bits = static_cast<const uint16_t *>(bias)[channel];
        }
        return bits;
    }

    __device__ float bias_from(uint32_t bits) const
    {
        return bias_dtype == TD_F16 ? __half2float(__ushort_as_half(uint16_t(bits)))
                                    : __uint_as_float(bias_dtype == TD_BF16 ? bits << 16 : bits);
    }

    // A NaN stays one.
    template <int N>
    __device__ void activate_all(float (&values)[N]) const
    {
        if (is_smooth) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                values[i] = activate_apart(values[i], activation);
            }
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            asm("max.NaN.f32 %0, %0, %1;" : "+f"(values[i]) : "f"(least));
        }
    }
};

// Whether the three tensors have one dtype of 16 or 32 bits, and none is empty.
inline bool is_uniform(const td_cuda_convolution &convolution)
{
    const td_dtype dtype = convolution.views[TD_IMAGE].dtype;
    bool uniform = dtype != TD_F64;

    for (const td_role role : {TD_RESPONSE, TD_IMAGE, TD_FILTER}) {
        const td_view &view = convolution.views[role];

        uniform &= view.dtype == dtype && td_view_bytes(&view) > 0;
    }
    return uniform;
}

#endif
