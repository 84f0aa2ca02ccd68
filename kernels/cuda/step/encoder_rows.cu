// The kernels that write an encoder's residual stream: its embedding, and its sums. Each ends in a
// norm, so the stream has no outliers that grow, and lives in `normed`, in the model's dtype.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/norm.cuh"

namespace
{

constexpr int ROWS = 8; // of a block, which gives each a warp

template <typename T>
struct tables {
    const T *tokens;
    float scale;
    const float *positions; // either may be null
    const float *types;
};

// A block fetches its entries from the host in one piece.
template <typename T, int SWEEPS>
__global__ __launch_bounds__(ROWS *WARP) void embed(T *out, td_packed_entry *packed,
                                                    const td_packed_entry *host_packed, int rows,
                                                    tables<T> from, row_norm norm)
{
    constexpr int WORDS = sizeof(td_packed_entry) / sizeof(int32_t);
    const int first = blockIdx.x * ROWS;
    const size_t width = norm.padded_width;
    __shared__ td_packed_entry entries[ROWS];

    if (threadIdx.x < min(rows - first, ROWS) * WORDS) {
        const int32_t word = ((const volatile int32_t *)&host_packed[first])[threadIdx.x];

        ((int32_t *)entries)[threadIdx.x] = word;
        ((int32_t *)&packed[first])[threadIdx.x] = word;
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();

    const int row = first + threadIdx.x / WARP;
    if (row >= rows) {
        return;
    }

    const td_packed_entry entry = entries[row - first];
    const auto added = [&](const float *table, int index, int column) {
        return table ? load_four(table + index * width + column) : float4{};
    };
    norm_by_sweeps<SWEEPS>(out + row * width, norm, [&](int column) {
        const float4 token = load_four(from.tokens + max(entry.token, 0) * width + column);

        return each(token, [&](float x) { return x * from.scale; }) +
               added(from.types, entry.type, column) +
               added(from.positions, entry.position, column);
    });
}

template <typename T, int SWEEPS>
__global__ __launch_bounds__(ROWS *WARP) void add_and_norm(T *stream, const T *added, int rows,
                                                           row_norm norm)
{
    const int row = blockIdx.x * ROWS + threadIdx.x / WARP;
    const size_t start = (size_t)row * norm.padded_width;

    release_next_kernel();
    wait_for_previous_kernel();
    if (row < rows) {
        norm_by_sweeps<SWEEPS>(stream + start, norm, [&](int column) {
            return load_four(stream + start + column) + load_four(added + start + column);
        });
    }
}

// Calls `function` with a value of the model's type, and with the sweeps of a row as a constant.
template <typename Function>
void with_row(const td_model_shape &shape, Function function)
{
    with_type(shape.dtype, [&](auto type) {
        if (shape.width <= 3 * WARP_SWEEP) {
            function(type, std::integral_constant<int, 3>{});
        } else if (shape.width <= 6 * WARP_SWEEP) {
            function(type, std::integral_constant<int, 6>{});
        } else if (shape.width <= 8 * WARP_SWEEP) {
            function(type, std::integral_constant<int, 8>{});
        } else {
            function(type, std::integral_constant<int, TD_CUDA_MAX_ENCODER_WIDTH / WARP_SWEEP>{});
        }
    });
}

} // namespace

void td_cuda_embed_packed(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_step_op &op = *call.op;

    // It is not launched early, so a step begins only when the one before has ended.
    with_row(memory.shape, [&](auto type, auto sweeps) {
        using T = decltype(type);
        const tables<T> from = {(const T *)td_cuda_matrix(call).data, op.scale,
                                td_cuda_floats(call, op.has_positions, op.positions),
                                td_cuda_floats(call, op.has_types, op.types)};

        launch(call.state->lane, embed<T, sweeps()>,
               {dim3(TD_DIVIDE_UP(call.rows, ROWS)), ROWS * WARP, 0, 1, false}, (T *)memory.normed,
               memory.packed, call.step->packed, call.rows, from, row_norm(call, op.post_norm));
    });
}

void td_cuda_add_and_norm(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;

    with_row(memory.shape, [&](auto type, auto sweeps) {
        using T = decltype(type);

        launch(call.state->lane, add_and_norm<T, sweeps()>,
               {dim3(TD_DIVIDE_UP(call.rows, ROWS)), ROWS * WARP}, (T *)memory.normed,
               (const T *)memory.raw, call.rows, row_norm(call, call.op->post_norm));
    });
}
