// The formulas of kernels/ops/formulas.h as map.cuh calls them, and short cuts to their results.
#ifndef TD_CUDA_OPS_ELEMENTWISE_FORMULAS_CUH
#define TD_CUDA_OPS_ELEMENTWISE_FORMULAS_CUH

#include "kernels/cuda/ops/elementwise/map.cuh"
#include "kernels/cuda/ops/elementwise/short_cuts.cuh"
#include "kernels/ops/formulas.h"

#define TD_RETURN_IF_OP(name, result)                                                              \
    if constexpr (OP == TD_OP_##name) {                                                            \
        return V(result);                                                                          \
    } else

template <td_op_id OP, typename V>
__device__ inline V by_definition(V x)
{
    [[maybe_unused]] constexpr bool is_bool = false;

    if constexpr (is_real<V>) {
        TD_REAL_UNARY(TD_RETURN_IF_OP) return x;
    } else {
        TD_INTEGER_UNARY(TD_RETURN_IF_OP) return x;
    }
}

template <td_op_id OP, typename V>
__device__ inline V by_definition(V a, V b)
{
    if constexpr (is_real<V>) {
        TD_REAL_BINARY(TD_RETURN_IF_OP) return a;
    } else {
        TD_INTEGER_BINARY(TD_RETURN_IF_OP) return a;
    }
}

#undef TD_RETURN_IF_OP

// For the neighbours of a value that a short cut leaves out. It is a call, to spare registers.
template <td_op_id OP, typename cut, typename... Values>
__device__ __noinline__ auto one_by_one(Values... values)
{
    return cut::holds(values...) ? cut::result(values...) : by_definition<OP>(values...);
}

constexpr __host__ __device__ bool is_long(td_op_id op)
{
    switch (op) {
    case TD_OP_relu:
    case TD_OP_abs:
    case TD_OP_neg:
    case TD_OP_floor:
    case TD_OP_round:
    case TD_OP_bitwise_not:
    case TD_OP_add:
    case TD_OP_sub:
    case TD_OP_mul:
    case TD_OP_div:
    case TD_OP_minimum:
    case TD_OP_maximum:
    case TD_OP_bitwise_and:
    case TD_OP_bitwise_or:
    case TD_OP_bitwise_xor:
        return false;
    default:
        return true;
    }
}

// The op on values of type V, with the short cut that holds for results of type T.
template <td_op_id OP, typename V, typename T = V>
struct formula : giving<V, is_long(OP)> {
    template <int N, typename... Values>
    __device__ void operator()(V (&results)[N], int64_t, const Values (&...values)[N]) const
    {
        using cut =
            short_cut<OP, std::conditional_t<is_half<T> && short_cut<OP, half>::EXISTS, half, V>>;

        if constexpr (!cut::EXISTS) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                results[i] = by_definition<OP>(values[i]...);
            }
        } else {
            bool all_hold = true;

#pragma unroll
            for (int i = 0; i < N; i++) {
                results[i] = cut::result(values[i]...);
                all_hold &= cut::holds(values[i]...);
            }
            if (__builtin_expect(all_hold, true)) {
                return;
            }
#pragma unroll
            for (int i = 0; i < N; i++) {
                results[i] = one_by_one<OP, cut>(values[i]...);
            }
        }
    }
};

#endif
