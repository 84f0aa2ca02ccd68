// The ops of two inputs that broadcast, on the GPU.
//
// Two tensors of one shape and type have a kernel for each op. For other inputs, the short formulas
// share a kernel that switches among them, as the comparisons always do.
#include "kernels/cuda/ops/elementwise/formulas.cuh"

namespace
{

template <typename V>
struct comparison : giving<uint8_t> {
    td_op_id op;

#define COMPARE(name, result)                                                                      \
    case TD_OP_##name:                                                                             \
        _Pragma("unroll") for (int i = 0; i < N; i++)                                              \
        {                                                                                          \
            const V a = left[i];                                                                   \
            const V b = right[i];                                                                  \
            results[i] = (result);                                                                 \
        }                                                                                          \
        break;

    template <int N>
    __device__ void operator()(uint8_t (&results)[N], int64_t, const V (&left)[N],
                               const V (&right)[N]) const
    {
        switch (op) {
            TD_COMPARISONS(COMPARE)
        default:
            __builtin_unreachable();
        }
    }
};

template <typename V, bool WITH_LONG>
struct arithmetic : giving<V, WITH_LONG> {
    td_op_id op;

#define APPLY(name, ...)                                                                           \
    if constexpr (WITH_LONG || !is_long(TD_OP_##name)) {                                           \
        if (op == TD_OP_##name) {                                                                  \
            return formula<TD_OP_##name, V>()(results, first, a, b);                               \
        }                                                                                          \
    }

    template <int N>
    __device__ void operator()(V (&results)[N], int64_t first, const V (&a)[N],
                               const V (&b)[N]) const
    {
        if constexpr (is_real<V>) {
            TD_REAL_BINARY(APPLY)
        } else {
            TD_INTEGER_BINARY(APPLY)
        }
        __builtin_unreachable();
    }
};

// Most powers have one exponent, and most of those are a square, a cube or a root.
template <typename V>
struct power : giving<V, true> {
    bool has_one_exponent;

    template <int N>
    __device__ void operator()(V (&results)[N], int64_t first, const V (&a)[N],
                               const V (&b)[N]) const
    {
        if (has_one_exponent && (b[0] == 2 || b[0] == 3)) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                results[i] = a[i] * a[i] * (b[0] == 2 ? 1 : a[i]);
            }
        } else if (has_one_exponent && b[0] == 0.5f) {
#pragma unroll
            for (int i = 0; i < N; i++) { // unlike a root, a power of -0 or -inf is positive
                results[i] = sqrt(a[i] == -INFINITY ? -a[i] : a[i] + 0);
            }
        } else {
            formula<TD_OP_pow, V>()(results, first, a, b);
        }
    }
};

// A long formula takes few elements at a time, to spare registers.
template <typename T, typename Formula>
constexpr int length_for = Formula::IS_LONG ? TD_MIN(packet_length<T>, 4) : packet_length<T>;

// `only_op` does the same as `formula`, without a switch.
template <typename T, typename Out, typename Formula, typename OnlyOp>
void launch_by_layout(const td_op_call *call, td_dtype dtype, Formula formula, OnlyOp only_op)
{
    using V = compute_type<T>;
    using dense = dense_operand<V, T>;
    const td_tensor *inputs = call->inputs;
    const auto out = static_cast<Out *>(call->outputs[0].data);
    const int64_t count = td_element_count(call->outputs);

    if (is_dense(call, 0, dtype) && is_dense(call, 1, dtype)) {
        launch_map<length_for<T, OnlyOp>>(call->cuda, out, count, only_op, dense(inputs[0].data),
                                          dense(inputs[1].data));
    } else if (is_dense(call, 0, dtype) && td_element_count(&inputs[1]) == 1) {
        // The usual powers of one exponent are short.
        constexpr int N =
            std::is_same_v<Formula, power<V>> ? packet_length<T> : length_for<T, Formula>;

        launch_map<N>(call->cuda, out, count, formula, dense(inputs[0].data),
                      single_operand<V>(inputs[1]));
    } else {
        using broadcast = broadcast_operand<V, T>;
        constexpr int N = sizeof(T) == 1 ? 4 : length_for<T, Formula>; // bytes widen to 64 bits

        launch_map<N>(call->cuda, out, count, formula, broadcast(call, 0, dtype, N),
                      broadcast(call, 1, dtype, N));
    }
}

template <td_op_id OP, typename T>
void launch_arithmetic(const td_op_call *call, td_dtype dtype)
{
    using V = compute_type<T>;

    if constexpr (!is_long(OP)) {
        launch_by_layout<T, T>(call, dtype, arithmetic<V, false>{{}, OP}, formula<OP, V>());
    } else if constexpr (OP == TD_OP_pow && is_real<V>) {
        launch_by_layout<T, T>(call, dtype, power<V>{{}, td_element_count(&call->inputs[1]) == 1},
                               formula<OP, V>());
    } else if constexpr (!std::is_same_v<T, boolean>) {
        launch_by_layout<T, T>(call, dtype, formula<OP, V>(), formula<OP, V>());
    }
}

#define LAUNCH(name, ...)                                                                          \
    case TD_OP_##name:                                                                             \
        return launch_arithmetic<TD_OP_##name, T>(call, dtype);

template <typename T>
void launch_typed(const td_op_call *call, td_dtype dtype)
{
    const comparison<compute_type<T>> compare = {{}, call->op};

    if (td_is_comparison(call->op)) {
        launch_by_layout<T, uint8_t>(call, dtype, compare, compare);
    } else if constexpr (is_real<T>) {
        switch (call->op) {
            TD_REAL_BINARY(LAUNCH)
        default:
            return;
        }
    } else {
        switch (call->op) {
            TD_INTEGER_BINARY(LAUNCH)
        default:
            return;
        }
    }
}

template <typename V>
void launch_mixed(const td_op_call *call)
{
    const td_tensor *y = &call->outputs[0];
    const mixed_operand<V> a(call, 0);
    const mixed_operand<V> b(call, 1);

    if (td_is_comparison(call->op)) {
        launch_map<MIXED_PACKET>(call->cuda, static_cast<uint8_t *>(y->data), td_element_count(y),
                                 comparison<V>{{}, call->op}, a, b);
    } else {
        launch_map<MIXED_PACKET>(call->cuda, any_elements(*y), td_element_count(y),
                                 arithmetic<V, true>{{}, call->op}, a, b);
    }
}

} // namespace

td_status td_binary_on_cuda(td_op_call *call, td_error *)
{
    const td_dtype dtype = td_binary_dtype(call);

    if (is_broadcast(call, 0, dtype) && is_broadcast(call, 1, dtype)) {
        with_any_type(dtype, [&](auto value) { launch_typed<decltype(value)>(call, dtype); });
    } else {
        with_compute_type(dtype, [&](auto value) { launch_mixed<decltype(value)>(call); });
    }
    return TD_OK;
}
