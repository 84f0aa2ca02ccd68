// AdamW, on the GPU.
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/formulas.h"

namespace
{

constexpr int N = 4;

// A block works out the step's terms once, and uses them on so many packets for each thread.
constexpr int TURNS = 2;

struct adamw_call {
    any_elements inputs[4];  // param, grad, m, v
    any_elements outputs[3]; // param, m, v
    int64_t count;
    device_number lr;
    device_number step;
    double beta1;
    double beta2;
    double eps;
    double weight_decay;
    td_fault *fault;
};

// `Stored` is the type of every tensor, or void if they differ.
template <typename Stored, typename Function>
__device__ void visit_reals(any_elements tensor, Function function)
{
    if constexpr (std::is_void_v<Stored>) {
        tensor.visit([&](auto *elements) {
            if constexpr (is_real<std::remove_pointer_t<decltype(elements)>>) {
                function(elements);
            }
        });
    } else {
        function(static_cast<Stored *>(tensor.data));
    }
}

template <typename V, typename Stored>
__global__ void __launch_bounds__(OP_THREADS) update(const __grid_constant__ adamw_call call)
{
    __shared__ td_adamw_terms terms;
    const bool is_live = call.lr.live.data || call.step.live.data;
    const auto ask_for = [&](int64_t first) {
#pragma unroll
        for (int input = 0; input < 4 && first < call.count; input++) {
            visit_reals<Stored>(call.inputs[input],
                                [&](auto *elements) { prefetch(elements + first); });
        }
    };

    // Given numbers let the terms be worked out while the kernel before this one ends.
    ask_for(thread_index() * N);
    if (is_live) {
        take_turn();
    }
    if (threadIdx.x == 0) {
        const int64_t step = call.step.integer();

        if (is_live && step < 1 && blockIdx.x == 0) {
            raise_fault(call.fault, TD_OP_adamw, step, 0);
        }
        terms = td_adamw_terms_at(call.lr.real(), step, call.beta1, call.beta2, call.eps,
                                  call.weight_decay);
    }
    if (!is_live) {
        take_turn();
    }
    __syncthreads();
    for (int64_t first = thread_index() * N; first < call.count; first += thread_count() * N) {
        V values[4][N] = {};

        // Each load waits inside the branch for its dtype, so this puts the others in flight.
        if (std::is_void_v<Stored>) {
            ask_for(first);
        }
#pragma unroll
        for (int input = 0; input < 4; input++) {
            visit_reals<Stored>(call.inputs[input], [&](auto *elements) {
                const auto loaded = load_packet<N>(elements, first, call.count);

#pragma unroll
                for (int i = 0; i < N; i++) {
                    values[input][i] = convert<V>(loaded.values[i]);
                }
            });
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            TD_ADAMW_UPDATE(V, terms, values[0][i], values[1][i], values[2][i], values[3][i]);
        }
#pragma unroll
        for (int output = 0; output < 3; output++) {
            visit_reals<Stored>(call.outputs[output], [&](auto *elements) {
                store_packet(elements, first, call.count, values[output == 0 ? 0 : output + 1]);
            });
        }
    }
}

} // namespace

td_status td_adamw_on_cuda(td_op_call *call, td_error *)
{
    const td_attributes &given = call->attributes;
    const adamw_call arguments = {
        {call->inputs[0], call->inputs[1], call->inputs[2], call->inputs[3]},
        {call->outputs[0], call->outputs[1], call->outputs[2]},
        td_element_count(&call->outputs[0]),
        given.lr,
        given.step,
        given.beta1,
        given.beta2,
        given.eps,
        given.weight_decay,
        call->fault,
    };

    // Small tensors take fewer turns, and so still reach every multiprocessor.
    const unsigned blocks =
        TD_MAX(blocks_to_cover(arguments.count, TURNS * N),
               TD_MIN(blocks_to_cover(arguments.count, N), 8u * call->cuda->multiprocessors));
    auto *kernel = td_adamw_dtype(call) == TD_F64 ? update<double, void> : update<float, void>;
    const td_dtype dtype = call->inputs[0].dtype;

    if (call->inputs[1].dtype == dtype && call->inputs[2].dtype == dtype &&
        call->inputs[3].dtype == dtype) {
        with_float_type(dtype, [&](auto type) {
            kernel = update<compute_type<decltype(type)>, decltype(type)>;
        });
    }
    launch(call->cuda, kernel, {blocks, OP_THREADS}, arguments);
    return TD_OK;
}
