// The unary ops and cast, on the GPU.
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/cuda/step/sink.cuh"
#include "kernels/ops/formulas.h"

namespace
{

// A thread has this many loads in flight, which hides the latency of memory.
constexpr int PACKETS = 2;

#define FORMULA(name, result)                                                                      \
    case TD_OP_##name:                                                                             \
        return V(result);

template <td_op_id OP, bool is_bool, typename V>
__device__ V apply(V x)
{
    if constexpr (std::is_same_v<V, float> && (OP == TD_OP_gelu_tanh || OP == TD_OP_silu)) {
        return activate(x, OP == TD_OP_silu ? TD_SILU : TD_GELU_TANH);
    } else if constexpr (is_real<V>) {
        switch (OP) {
            TD_REAL_UNARY(FORMULA)
        default:
            return x;
        }
    } else {
        switch (OP) {
            TD_INTEGER_UNARY(FORMULA)
        default:
            return x;
        }
    }
}

// `out` may be `in`.
template <td_op_id OP, typename To, typename From, int N>
__global__ void __launch_bounds__(OP_THREADS) map(To *out, const From *in, int64_t count)
{
    const int64_t start = (int64_t(blockIdx.x) * PACKETS * OP_THREADS + threadIdx.x) * N;
    packet<From, N> loaded[PACKETS];

#pragma unroll
    for (int p = 0; p < PACKETS; p++) {
        loaded[p] = load_packet<N>(in, start + p * OP_THREADS * N, count);
    }
#pragma unroll
    for (int p = 0; p < PACKETS; p++) {
        std::conditional_t<OP == TD_OP_cast, From, compute_type<From>> values[N];

#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (OP == TD_OP_cast) {
                values[i] = loaded[p].values[i];
            } else {
                values[i] = apply<OP, std::is_same_v<From, boolean>>(
                    convert<compute_type<From>>(loaded[p].values[i]));
            }
        }
        store_packet(out, start + p * OP_THREADS * N, count, values);
    }
}

template <td_op_id OP, typename To, typename From>
void launch_map(const td_cuda_lane *lane, void *out, const void *in, int64_t count)
{
    constexpr int N = TD_MIN(packet_length<To>, packet_length<From>);

    launch_op(lane, map<OP, To, From, N>, {blocks_to_cover(count, PACKETS * N), OP_THREADS},
              static_cast<To *>(out), static_cast<const From *>(in), count);
}

#define LAUNCH(name, result)                                                                       \
    case TD_OP_##name:                                                                             \
        return launch_map<TD_OP_##name, T, T>(lane, out, in, count);

template <typename T>
void launch_unary(const td_cuda_lane *lane, td_op_id op, void *out, const void *in, int64_t count)
{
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
    } else { // the only one that gives bools
        launch_map<TD_OP_bitwise_not, T, T>(lane, out, in, count);
    }
}

} // namespace

void launch_cast(const td_cuda_lane *lane, void *out, td_dtype to, const td_tensor *in)
{
    if (to == in->dtype) {
        cudaMemcpyAsync(out, in->data, td_tensor_bytes(in), cudaMemcpyDeviceToDevice, lane->stream);
        return;
    }
    with_any_type(to, [&](auto to_value) {
        with_any_type(in->dtype, [&](auto from_value) {
            using To = decltype(to_value);
            using From = decltype(from_value);

            if constexpr (!std::is_same_v<To, From>) {
                launch_map<TD_OP_cast, To, From>(lane, out, in->data, td_element_count(in));
            }
        });
    });
}

td_status td_cast_on_cuda(td_op_call *call, td_error *)
{
    launch_cast(call->cuda, call->outputs[0].data, call->outputs[0].dtype, &call->inputs[0]);
    return TD_OK;
}

td_status td_unary_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *y = &call->outputs[0];
    const void *in = call->inputs[0].data;

    if (call->inputs[0].dtype != y->dtype) {
        launch_cast(call->cuda, y->data, y->dtype, &call->inputs[0]);
        in = y->data;
    }
    with_any_type(y->dtype, [&](auto value) {
        launch_unary<decltype(value)>(call->cuda, call->op, y->data, in, td_element_count(y));
    });
    return TD_OK;
}
