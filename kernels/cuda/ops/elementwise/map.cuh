// The kernel of every elementwise op. It applies a formula to the values of its operands.
//
// A formula is called as formula(results, first, values...), with an array for each operand and the
// index of the first element. operands.cuh says what an operand is.
#ifndef TD_CUDA_OPS_ELEMENTWISE_MAP_CUH
#define TD_CUDA_OPS_ELEMENTWISE_MAP_CUH

#include "kernels/cuda/ops/elementwise/operands.cuh"
#include "kernels/cuda/ops/elementwise/plan.cuh"

// What a formula derives from. A long one takes about as long as the loads and stores around it.
template <typename Result, bool LONG = false>
struct giving {
    using result = Result;
    static constexpr bool IS_LONG = LONG;
};

// Each step runs for all operands before the next, so that their loads are in flight together.
template <int N, typename Out, typename Formula, typename... Readers>
__device__ inline void map_elements(Out out, const Formula &formula, int64_t first,
                                    Readers... readers)
{
    typename Formula::result results[N];

    take_turn();
    (readers.start(), ...);
    formula(results, first, readers.finish().values...);
    store_results(out, first, results);
}

// Blocks of MAP_THREADS whose registers must fit a multiprocessor.
template <typename... Operands>
constexpr int MAP_BLOCKS = sizeof...(Operands) == 0 || sizeof...(Operands) > 2 ||
                                   ((Operands::KIND == MIXED) || ...)
                               ? 2
                               : 3;

template <int N, typename Out, typename Formula, typename... Operands>
__global__ void __launch_bounds__(MAP_THREADS, MAP_BLOCKS<Operands...>)
    map(map_plan plan, Out out, Formula formula, Operands... operands)
{
    if (blockIdx.x >= plan.packet_blocks) {
        const int64_t index =
            plan.packed + (blockIdx.x - plan.packet_blocks) * blockDim.x + threadIdx.x;

        if (index < plan.count) {
            map_elements<1>(out, formula, index, operands.template reader_at<1>(index)...);
        }
        return;
    }

    const unsigned span = plan.turns * blockDim.x * N;
    const int64_t start = int64_t(blockIdx.x) * span;
    const int64_t end = min(start + span, plan.packed);

    if (threadIdx.x == 0 && plan.early_blocks > 0) {
        if (blockIdx.x < plan.early_blocks) {
            (operands.ask(start, int(end - start)), ...);
        }
        if (const int64_t later = start + plan.ahead; plan.ahead && later < plan.packed) {
            (operands.ask(later, int(min(int64_t(span), plan.packed - later))), ...);
        }
    }
#pragma unroll 1
    for (int64_t first = start + threadIdx.x * N; first < end; first += blockDim.x * N) {
        map_elements<N>(out, formula, first, operands.template reader_at<N>(first)...);
    }
}

template <typename T>
int element_size(T *)
{
    return sizeof(T);
}

inline int element_size(any_elements out)
{
    return td_dtype_size(out.dtype);
}

// `out` is a typed pointer, or any_elements. It may be an operand that is as large.
template <int N, typename Out, typename Formula, typename... Operands>
void launch_map(const td_cuda_lane *lane, Out out, int64_t count, Formula formula,
                Operands... operands)
{
    const map_plan plan =
        plan_map(lane, {count, N, (operands.streamed_size() + ... + 0), element_size(out),
                        Formula::IS_LONG || ((Operands::KIND != DIRECT) || ...)});

    launch(lane, map<N, Out, Formula, Operands...>, {plan.blocks, plan.threads}, plan, out, formula,
           operands...);
}

#endif
