// Makes a copy of an f32 vector in the model's dtype.
#include "kernels/cuda/common/launch.cuh"

namespace
{

constexpr int THREADS = 256;

template <typename To>
__global__ void convert(To *out, const float *in, int count)
{
    const int i = blockIdx.x * THREADS + threadIdx.x;

    if (i < count) {
        out[i] = To(in[i]);
    }
}

} // namespace

void td_cuda_convert(void *out, td_dtype dtype, const float *in, int count, cudaStream_t stream)
{
    with_type(dtype, [&](auto type) {
        convert<<<TD_DIVIDE_UP(count, THREADS), THREADS, 0, stream>>>((decltype(type) *)out, in,
                                                                      count);
    });
}
