// The broadcasting ops, on the GPU.
//
// Each type has two kernels, which switch on the op. Only the GENERAL one has scattered inputs and
// long formulas, so that the other needs few registers, and has threads enough to keep memory busy.
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/formulas.h"

namespace
{

__host__ __device__ constexpr bool has_long_formula(td_op_id op)
{
    return op == TD_OP_pow || op == TD_OP_floor_divide || op == TD_OP_remainder ||
           op == TD_OP_atan2;
}

// How an input holds the N elements that a thread needs.
enum operand_layout {
    PACKED,    // as neighbours, aligned, and of the kernel's type
    REPEATED,  // as one element
    SCATTERED, // in any other way
};

// An input, read in the order of the output's elements, N at a time.
template <typename T, int N>
struct operand {
    operand_layout layout;
    any_elements elements;
    td_walk walk;

    operand(const td_op_call *call, int input, td_dtype dtype_of_t)
        : elements(call->inputs[input]),
          walk(td_plan_walk(&call->outputs[0].shape, &call->inputs[input], 1))
    {
        const bool stays_in_row = walk.rank == 1 || walk.dims[0] % N == 0;

        layout = !stays_in_row                  ? SCATTERED
                 : walk.strides[0][0] == 0      ? REPEATED
                 : elements.dtype == dtype_of_t ? PACKED
                                                : SCATTERED;
    }

    // Starts a load without waiting for it, so that those of all inputs are in flight together.
    __device__ packet<T, N> start(int64_t first, int64_t count) const
    {
        if (layout != PACKED) {
            return {};
        }
        return load_packet<N>(static_cast<T *>(elements.data) + td_walk_offset(&walk, 0, first), 0,
                              count - first);
    }

    template <bool GENERAL, typename V>
    __device__ void finish(V (&values)[N], const packet<T, N> &started, int64_t first,
                           int64_t count) const
    {
        if (layout == PACKED) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                values[i] = convert<V>(started.values[i]);
            }
        } else if (GENERAL && layout == SCATTERED) {
            collect(values, first, count);
        } else {
            const V value = elements.load<V>(td_walk_offset(&walk, 0, first));

#pragma unroll
            for (int i = 0; i < N; i++) {
                values[i] = value;
            }
        }
    }

    template <typename V>
    __device__ void collect(V (&values)[N], int64_t first, int64_t count) const
    {
        int64_t offset = 0;
        int64_t left_in_row = 0;
        V value = {};

        // The values shift down, since registers cannot be indexed in a loop that is not unrolled.
#pragma unroll 1
        for (int64_t index = first; index < first + N; index++) {
            if (index < count) {
                if (left_in_row == 0) {
                    offset = td_walk_offset(&walk, 0, index);
                    left_in_row = walk.dims[0] - index % walk.dims[0];
                }
                value = elements.load<V>(offset);
                offset += walk.strides[0][0];
                left_in_row--;
            }
#pragma unroll
            for (int i = 0; i < N - 1; i++) {
                values[i] = values[i + 1];
            }
            values[N - 1] = value;
        }
    }
};

#define FORMULA_INTO(results, name, result)                                                        \
    case TD_OP_##name:                                                                             \
        _Pragma("unroll") for (int i = 0; i < N && (GENERAL || !has_long_formula(TD_OP_##name));   \
                               i++)                                                                \
        {                                                                                          \
            const V a = left[i];                                                                   \
            const V b = right[i];                                                                  \
            results[i] = (result);                                                                 \
        }                                                                                          \
        break;

#define FORMULA(name, result) FORMULA_INTO(left, name, V(result))
#define COMPARISON(name, result) FORMULA_INTO(truths, name, result)

template <typename T, int N, bool GENERAL>
__global__ void __launch_bounds__(OP_THREADS, GENERAL ? 4 : 6)
    combine(void *out, const __grid_constant__ operand<T, N> of_a,
            const __grid_constant__ operand<T, N> of_b, int64_t count, td_op_id op)
{
    using V = compute_type<T>;
    const int64_t first = thread_index() * N;
    V left[N];
    V right[N];

    if (first >= count) {
        return;
    }

    const auto started_a = of_a.start(first, count);
    const auto started_b = of_b.start(first, count);
    of_a.template finish<GENERAL>(left, started_a, first, count);
    of_b.template finish<GENERAL>(right, started_b, first, count);
    if (td_is_comparison(op)) {
        uint8_t truths[N] = {};

        switch (op) {
            TD_COMPARISONS(COMPARISON)
        default:
            break;
        }
        store_packet(static_cast<uint8_t *>(out), first, count, truths);
        return;
    }
    if constexpr (is_real<T>) {
        switch (op) {
            TD_REAL_BINARY(FORMULA)
        default:
            break;
        }
    } else {
        switch (op) {
            TD_INTEGER_BINARY(FORMULA)
        default:
            break;
        }
    }
    store_packet(static_cast<T *>(out), first, count, left);
}

template <typename T, int N, bool GENERAL>
__global__ void __launch_bounds__(OP_THREADS)
    choose(T *out, const __grid_constant__ operand<boolean, N> condition,
           const __grid_constant__ operand<T, N> a, const __grid_constant__ operand<T, N> b,
           int64_t count)
{
    const int64_t first = thread_index() * N;
    bool keeps[N];
    T chosen[N];
    T others[N];

    if (first >= count) {
        return;
    }

    const auto started_condition = condition.start(first, count);
    const auto started_a = a.start(first, count);
    const auto started_b = b.start(first, count);
    condition.template finish<GENERAL>(keeps, started_condition, first, count);
    a.template finish<GENERAL>(chosen, started_a, first, count);
    b.template finish<GENERAL>(others, started_b, first, count);
#pragma unroll
    for (int i = 0; i < N; i++) {
        chosen[i] = keeps[i] ? chosen[i] : others[i];
    }
    store_packet(out, first, count, chosen);
}

} // namespace

td_status td_binary_on_cuda(td_op_call *call, td_error *)
{
    const td_dtype dtype = td_binary_dtype(call);
    const int64_t count = td_element_count(&call->outputs[0]);

    with_any_type(dtype, [&](auto value) {
        using T = decltype(value);
        constexpr int N = packet_length<T>;
        const operand<T, N> a(call, 0, dtype);
        const operand<T, N> b(call, 1, dtype);
        const bool general =
            a.layout == SCATTERED || b.layout == SCATTERED || has_long_formula(call->op);

        launch_op(call->cuda, general ? combine<T, N, true> : combine<T, N, false>,
                  {blocks_to_cover(count, N), OP_THREADS}, call->outputs[0].data, a, b, count,
                  call->op);
    });
    return TD_OK;
}

td_status td_where_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *y = &call->outputs[0];
    const int64_t count = td_element_count(y);

    with_any_type(y->dtype, [&](auto value) {
        using T = decltype(value);
        constexpr int N = packet_length<T>;
        const operand<boolean, N> condition(call, 0, TD_BOOL);
        const operand<T, N> a(call, 1, y->dtype);
        const operand<T, N> b(call, 2, y->dtype);
        const bool general =
            condition.layout == SCATTERED || a.layout == SCATTERED || b.layout == SCATTERED;

        launch_op(call->cuda, general ? choose<T, N, true> : choose<T, N, false>,
                  {blocks_to_cover(count, N), OP_THREADS}, static_cast<T *>(y->data), condition, a,
                  b, count);
    });
    return TD_OK;
}
