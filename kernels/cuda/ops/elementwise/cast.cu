// cast and cast_like, on the GPU.
#include "kernels/cuda/ops/elementwise/map.cuh"

namespace
{

// The store converts.
template <typename V>
struct identity : giving<V> {
    template <int N>
    __device__ void operator()(V (&results)[N], int64_t, const V (&x)[N]) const
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            results[i] = x[i];
        }
    }
};

template <typename To, typename From>
void launch_conversion(const td_cuda_lane *lane, void *out, const td_tensor *in)
{
    launch_map<16 / TD_MAX(sizeof(To), sizeof(From))>(lane, static_cast<To *>(out),
                                                      td_element_count(in), identity<From>(),
                                                      dense_operand<From, From>(in->data));
}

} // namespace

void launch_cast(const td_cuda_lane *lane, void *out, td_dtype to, const td_tensor *in)
{
    with_any_type(to, [&](auto to_value) {
        with_any_type(in->dtype, [&](auto from_value) {
            launch_conversion<decltype(to_value), decltype(from_value)>(lane, out, in);
        });
    });
}

td_status td_cast_on_cuda(td_op_call *call, td_error *)
{
    launch_cast(call->cuda, call->outputs[0].data, call->outputs[0].dtype, &call->inputs[0]);
    return TD_OK;
}
