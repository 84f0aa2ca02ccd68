// The unary ops, on the GPU.
#include "kernels/cuda/ops/elementwise/formulas.cuh"

namespace
{

struct negation : giving<bool> {
    template <int N>
    __device__ void operator()(bool (&results)[N], int64_t, const bool (&x)[N]) const
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            results[i] = !x[i];
        }
    }
};

#define LAUNCH(name, ...)                                                                          \
    case TD_OP_##name:                                                                             \
        return launch_map<N>(lane, out, count, formula<TD_OP_##name, V, T>(),                      \
                             dense_operand<V, T>(in));

template <typename T>
void launch_unary(const td_cuda_lane *lane, td_op_id op, T *out, const void *in, int64_t count)
{
    using V [[maybe_unused]] = compute_type<T>;
    constexpr int N = 16 / sizeof(T);

    if constexpr (is_real<T>) {
        switch (op) {
            TD_REAL_UNARY(LAUNCH)
        default:
            return;
        }
    } else if constexpr (std::is_integral_v<T>) {
        switch (op) {
            TD_INTEGER_UNARY(LAUNCH)
        default:
            return;
        }
    } else { // bitwise_not is the only one that gives bools
        launch_map<N>(lane, out, count, negation(), dense_operand<bool, T>(in));
    }
}

} // namespace

td_status td_unary_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *y = &call->outputs[0];
    const void *in = call->inputs[0].data;

    if (call->inputs[0].dtype != y->dtype) {
        launch_cast(call->cuda, y->data, y->dtype, &call->inputs[0]);
        in = y->data;
    }
    with_any_type(y->dtype, [&](auto value) {
        launch_unary(call->cuda, call->op, static_cast<decltype(value) *>(y->data), in,
                     td_element_count(y));
    });
    return TD_OK;
}
