// where, on the GPU.
#include "kernels/cuda/ops/elementwise/map.cuh"

namespace
{

template <typename T>
struct choice : giving<T> {
    template <int N>
    __device__ void operator()(T (&results)[N], int64_t, const bool (&keeps)[N], const T (&a)[N],
                               const T (&b)[N]) const
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            results[i] = keeps[i] ? a[i] : b[i];
        }
    }
};

template <typename T>
void launch_where(const td_op_call *call, T *out, td_dtype dtype)
{
    constexpr int N = packet_length<T>;
    const int64_t count = td_element_count(call->outputs);

    if (is_dense(call, 0, TD_BOOL) && is_dense(call, 1, dtype) && is_dense(call, 2, dtype)) {
        using Bits = bits_of<sizeof(T)>;

        launch_map<N>(call->cuda, reinterpret_cast<Bits *>(out), count, choice<Bits>(),
                      dense_operand<bool, boolean>(call->inputs[0].data),
                      dense_operand<Bits, Bits>(call->inputs[1].data),
                      dense_operand<Bits, Bits>(call->inputs[2].data));
    } else if (is_broadcast(call, 1, dtype) && is_broadcast(call, 2, dtype)) {
        launch_map<N>(call->cuda, out, count, choice<T>(),
                      broadcast_operand<bool, boolean>(call, 0, TD_BOOL, N),
                      broadcast_operand<T, T>(call, 1, dtype, N),
                      broadcast_operand<T, T>(call, 2, dtype, N));
    } else {
        launch_map<MIXED_PACKET>(call->cuda, out, count, choice<T>(), mixed_operand<bool>(call, 0),
                                 mixed_operand<T>(call, 1), mixed_operand<T>(call, 2));
    }
}

} // namespace

td_status td_where_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *y = &call->outputs[0];

    with_any_type(y->dtype, [&](auto value) {
        launch_where(call, static_cast<decltype(value) *>(y->data), y->dtype);
    });
    return TD_OK;
}
