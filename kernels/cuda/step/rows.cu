// The kernels that pass once over each row: the embedding, steering, the norms, and the sink that
// follows a product of cuBLASLt's.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"
#include "kernels/step/quantized.h"

namespace
{

constexpr int THREADS = NORM_WARPS * WARP;
constexpr int BLOCK_ROWS = 256; // up to here, even a narrow row is normed sooner by a block
constexpr int MANY_ROWS = 1024;
constexpr int FEW_NORM_ROWS = 4;
constexpr int MANY_NORM_ROWS = 8;
constexpr int SINK_ROWS = 4;

template <typename T>
__device__ inline float4 four_of(td_weight matrix, int row, int column)
{
    if (matrix.format == TD_PLAIN) {
        return load_four((const T *)matrix.data + (size_t)row * matrix.columns + column);
    }
    return {td_quantized_value(matrix, row, column), td_quantized_value(matrix, row, column + 1),
            td_quantized_value(matrix, row, column + 2),
            td_quantized_value(matrix, row, column + 3)};
}

// A block fetches one entry from the host, and embeds its row.
template <typename T>
__global__ void embed(td_cuda_memory memory, const td_step_entry *host_entries, td_weight tokens,
                      float scale, const float *positions, T *copy)
{
    constexpr int WORDS = sizeof(td_step_entry) / sizeof(int32_t);
    const int width = td_padded(memory.shape.width);
    __shared__ td_step_entry entry;

    if (threadIdx.x < WORDS) {
        constexpr unsigned LANES = (1u << WORDS) - 1;
        const int32_t word = ((const volatile int32_t *)&host_entries[blockIdx.x])[threadIdx.x];
        const td_row row = {__shfl_sync(LANES, word, 0), __shfl_sync(LANES, word, 1),
                            __shfl_sync(LANES, word, 2)};

        if (threadIdx.x == 0) {
            td_record_page(memory.slots, &memory.shape, row);
        }
        ((int32_t *)&entry)[threadIdx.x] = word;
        ((int32_t *)&memory.entries[blockIdx.x])[threadIdx.x] = word;
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();

    const td_row row = entry.row;
    const td_slot slot = td_slot_at(memory.slots, &memory.shape, max(row.slot, 0));
    const int token = row.slot < 0 ? 0 : slot.tokens[row.position];
    const size_t place = (size_t)max(row.position, 0) * width;

    for (int i = 4 * threadIdx.x; i < width; i += 4 * THREADS) {
        const float4 p = positions ? *(const float4 *)(positions + place + i) : float4{};

        store_residual(memory.residual, copy, (size_t)blockIdx.x * width + i,
                       p + each(four_of<T>(tokens, token, i), [&](float x) { return x * scale; }));
    }
}

// A block takes one row.
template <typename T>
__global__ void steer(td_cuda_memory memory, int layer, T *copy)
{
    const int width = td_padded(memory.shape.width);

    release_next_kernel();
    wait_for_previous_kernel();

    const int slot = read_early(&memory.entries[blockIdx.x].row.slot);
    const float *vector =
        slot < 0 ? nullptr : td_steering_at(td_slot_at(memory.slots, &memory.shape, slot), layer);
    for (int i = 4 * threadIdx.x; vector && i < width; i += 4 * THREADS) {
        const size_t at = (size_t)blockIdx.x * width + i;

        store_residual(memory.residual, copy, at,
                       __ldcg((const float4 *)(memory.residual + at)) + load_four(vector + i));
    }
}

// With `outputs`, row i of `out` comes from the row of the i-th output.
template <typename T, int HELD>
__global__ void norm_by_warps(T *out, row_norm norm, const td_step_entry *outputs, int count)
{
    extern __shared__ float4 staged[];
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;

    release_next_kernel();
    const int row = index >= count ? -1 : outputs ? read_early(&outputs[index].output) : index;
    norm.stage(staged);
    wait_for_previous_kernel();
    if (row >= 0) {
        norm.apply<HELD>(out + (size_t)index * norm.padded_width, row, staged);
    }
}

template <typename T, int SWEEPS, bool ADDS = false>
__global__ __launch_bounds__(THREADS) void norm_by_blocks(T *out,
                                                          const __grid_constant__ row_norm norm,
                                                          const td_step_entry *outputs)
{
    __shared__ __align__(16) float2 parts[NORM_WARPS];

    release_next_kernel();
    const int row = outputs ? max(read_early(&outputs[blockIdx.x].output), 0) : blockIdx.x;
    const block_norm<SWEEPS> rules(norm);
    const float *own = worked_out(rules.own_part(row));
    T *own_out = worked_out(out + (size_t)blockIdx.x * norm.padded_width + 4 * threadIdx.x);
    wait_after_working_out();
    rules.apply(own, parts, [&](int sweep, float4 values) {
        if constexpr (ADDS) {
            feature_sink<T, float4>::add_to(own_out + sweep * NORM_SWEEP, values);
        } else {
            store_as(own_out + sweep * NORM_SWEEP, values);
        }
    });
}

template <typename T, bool ADDS>
void launch_norm_by_blocks(td_cuda_call call, T *out, const td_step_entry *outputs)
{
    const row_norm norm(call);
    const int sweeps = TD_DIVIDE_UP(norm.padded_width, NORM_SWEEP);
    const auto kernel = sweeps <= 2   ? norm_by_blocks<T, 2, ADDS>
                        : sweeps <= 4 ? norm_by_blocks<T, 4, ADDS>
                                      : norm_by_blocks<T, TD_CUDA_MAX_WIDTH / NORM_SWEEP, ADDS>;

    launch(call.state->lane, kernel, {dim3(call.rows), THREADS}, out, norm, outputs);
}

template <typename T>
void launch_norm_by_warps(td_cuda_call call, T *out, const td_step_entry *outputs)
{
    const row_norm norm(call);
    const int rows = call.rows <= MANY_ROWS ? FEW_NORM_ROWS : MANY_NORM_ROWS;
    const auto kernel = norm.padded_width <= 4 * WARP * NARROW_ROW ? norm_by_warps<T, NARROW_ROW>
                                                                   : norm_by_warps<T, WIDE_ROW>;

    launch(call.state->lane, kernel,
           {dim3(TD_DIVIDE_UP(call.rows, rows)), rows * WARP, norm.staged_bytes()}, out, norm,
           outputs, call.rows);
}

template <typename T, typename Value>
__global__ void sink_rows(sink_target target, const Value *product, int rows, int row_values)
{
    const int index = blockIdx.y * blockDim.x + threadIdx.x;
    const int first = blockIdx.x * SINK_ROWS;
    Value values[SINK_ROWS];
    ptrdiff_t first_keys[SINK_ROWS];

    release_next_kernel();
    if (index >= row_values) {
        return;
    }
    const feature_sink<T, Value> sink(target, index * sink.COUNT);
    wait_for_previous_kernel();
#pragma unroll
    for (int i = 0; i < SINK_ROWS; i++) {
        const int row = min(first + i, rows - 1);

        values[i] = product[(size_t)row * row_values + index];
        first_keys[i] = target.first_key(row);
    }
#pragma unroll
    for (int i = 0; i < SINK_ROWS; i++) {
        if (first + i < rows) {
            sink.put(target, first + i, first_keys[i], values[i]);
        }
    }
}

template <typename T, typename Value>
void launch_sink(td_cuda_call call)
{
    const int row_values = td_cuda_matrix(call).rows / feature_sink<T, Value>::COUNT;

    launch(call.state->lane, sink_rows<T, Value>,
           {dim3(TD_DIVIDE_UP(call.rows, SINK_ROWS), TD_DIVIDE_UP(row_values, THREADS)), THREADS},
           sink_target(call), (const Value *)call.state->memory.product, call.rows, row_values);
}

} // namespace

cudaError_t td_cuda_has_dependent_launch(bool *supported)
{
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, embed<half>);

    *supported = attributes.ptxVersion >= 90;
    return code;
}

void td_cuda_embed(td_cuda_call call)
{
    const td_cuda_state *state = call.state;
    const td_step_op *op = call.op;

    // It is not launched early, so a step begins only when the one before has ended.
    with_type(state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(state->lane, embed<T>, {dim3(call.rows), THREADS, 0, 1, false}, state->memory,
               call.step->entries, td_cuda_matrix(call), op->scale,
               td_cuda_floats(call, op->has_positions, op->positions),
               (T *)(call.defers_norms ? state->memory.normed : nullptr));
    });
}

void td_cuda_steer(td_cuda_call call, int layer)
{
    const td_cuda_memory &memory = call.state->memory;

    with_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, steer<T>, {dim3(call.rows), THREADS}, memory, layer,
               (T *)(call.defers_norms ? memory.normed : nullptr));
    });
}

void td_cuda_norm(td_cuda_call call, void *out, td_dtype dtype, const td_step_entry *outputs)
{
    // A head keeps one order, so that scores agree with logits however many rows each took.
    const bool prefers_blocks =
        call.op->kind == TD_STEP_LINEAR && !call.state->deterministic && call.rows <= BLOCK_ROWS;

    with_type(dtype, [&](auto type) {
        using T = decltype(type);

        if (call.state->holds_weights && !prefers_blocks) {
            launch_norm_by_warps(call, (T *)out, outputs);
        } else {
            launch_norm_by_blocks<T, false>(call, (T *)out, outputs);
        }
    });
}

void td_cuda_add_branch(td_cuda_call call)
{
    launch_norm_by_blocks<float, true>(call, call.state->memory.residual, nullptr);
}

void td_cuda_sink(td_cuda_call call)
{
    const td_model_shape &shape = call.state->memory.shape;

    with_type(shape.dtype, [&](auto type) {
        if (call.op->sink == TD_TO_QKV && shape.head_size % 4 != 0) {
            launch_sink<decltype(type), float>(call);
        } else {
            launch_sink<decltype(type), float4>(call);
        }
    });
}
