// The final norm and the logits, for a few outputs.
//
// This is bound by reading the matrix. Each block keeps the normed rows in shared memory, and each
// warp streams sixteen of the matrix's rows past them.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/norm.cuh"
#include "kernels/cuda/step/products/depth_split.cuh"

namespace
{

constexpr int MAX_WARPS = 24;
constexpr int MAX_ROWS = 64;
constexpr int WARP_FEATURES = 16;

template <typename T, int ROWS, bool TRADES = false>
__global__ __launch_bounds__(MAX_WARPS *WARP) void head(float *logits, const T *matrix,
                                                        int features, row_norm norm,
                                                        const td_step_entry *outputs, int count)
{
    constexpr int CHUNKS_IN_FLIGHT = ROWS < MAX_ROWS ? 4 : 3; // as registers allow
    extern __shared__ float4 staged[];
    __shared__ int sources[ROWS];

    const lane_place lane;
    const int warp = warp_number();
    const int warps = blockDim.x / WARP;
    const int feature = (blockIdx.x * warps + warp) * WARP_FEATURES + lane.line;
    const int depth = feature < features ? norm.padded_width : 0;
    const int stride = shared_row_stride(norm.padded_width);
    T *normed = (T *)((char *)staged + norm.staged_bytes());
    uint4 weights[CHUNKS_IN_FLIGHT][2] = {};

    matrix += (size_t)feature * depth + 8 * lane.part;
    const auto load_chunk = [&](uint4(&chunk)[2], int column) {
        if (column < depth) {
            chunk[0] = load_weights(matrix + column);
            chunk[1] = load_weights(matrix + 8 * depth + column);
        }
    };

    release_next_kernel();
    for (int row = threadIdx.x; row < count; row += blockDim.x) {
        sources[row] = max(read_early(&outputs[row].output), 0);
    }
    norm.stage(staged);
    for (int column = 64 * lane.part; column < min(depth, 256); column += 256) {
        prefetch(matrix + column);
        prefetch(matrix + 8 * depth + column);
    }
    wait_for_previous_kernel();
    for (int row = warp; row < count; row += warps) {
        norm.apply(normed + row * stride, sources[row], staged);
    }
#pragma unroll
    for (int c = 0; c < CHUNKS_IN_FLIGHT; c++) {
        load_chunk(weights[c], c * CHUNK);
    }
    __syncthreads();

    float sums[ROWS / 8][4] = {};
    for (int column = 0; column < depth;) {
#pragma unroll
        for (int c = 0; c < CHUNKS_IN_FLIGHT; c++, column += CHUNK) {
            const auto arranged = [](uint4 packet) {
                return TRADES ? trade_columns(packet) : packet;
            };
            const uint4 upper = arranged(weights[c][0]);
            const uint4 lower = arranged(weights[c][1]);

#pragma unroll
            for (int r = 0; r < ROWS / 8 && column < depth; r++) {
                const int row = min(8 * r + lane.line, count - 1);

                multiply_chunk<T>(
                    sums[r], upper, lower,
                    arranged(*(const uint4 *)(normed + row * stride + column + 8 * lane.part)));
            }
            load_chunk(weights[c], column + CHUNKS_IN_FLIGHT * CHUNK);
        }
    }
#pragma unroll
    for (int r = 0; r < ROWS / 8; r++) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = 8 * r + 2 * lane.part + i % 2;

            if (row < count && depth > 0) {
                logits[(size_t)row * features + feature + i / 2 * 8] = sums[r][i];
            }
        }
    }
}

size_t shared_bytes(const row_norm &norm, int outputs)
{
    return norm.staged_bytes() + outputs * shared_row_stride(norm.padded_width) * sizeof(half);
}

} // namespace

bool td_cuda_head_fits(td_cuda_call call)
{
    return call.rows <= (call.state->deterministic && !trades_columns(call) ? MAX_ROWS : 32) &&
           shared_bytes(row_norm(call), call.rows) + STATIC_SHARED <=
               call.state->lane->shared_memory;
}

void td_cuda_head(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = td_cuda_matrix(call);
    const row_norm norm(call);

    // Blocks are sized to fill whole waves of the device.
    const int tiles = matrix.rows / WARP_FEATURES;
    const int wave = call.state->lane->multiprocessors;
    const int warps = TD_DIVIDE_UP(tiles, TD_ROUND_UP(TD_DIVIDE_UP(tiles, MAX_WARPS), wave));
    const launch_shape shape = {dim3(TD_DIVIDE_UP(tiles, warps)), warps * WARP,
                                shared_bytes(norm, call.rows)};

    with_narrow_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const auto kernel = trades_columns(call)
                                ? (call.rows <= 8 ? head<T, 8, true> : head<T, 32, true>)
                            : call.rows <= 8  ? head<T, 8>
                            : call.rows <= 32 ? head<T, 32>
                                              : head<T, MAX_ROWS>;

        launch(call.state->lane, kernel, shape, memory.logits, (const T *)matrix.data, matrix.rows,
               norm, td_cuda_outputs(call), call.rows);
    });
}
