// The products that stand in for cuBLASLt's on a deterministic device. cuBLASLt chooses the order
// of its sums by the number of rows. These give a row the bits that it has in any other step.
#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/depth_split.cuh"

namespace
{

constexpr int WARPS = 8;
constexpr int THREADS = WARPS * WARP;

// out[rows, features] = x[rows, depth] * matrix[features, depth]^T
template <typename T>
struct product {
    float *out;
    const T *x;
    const T *matrix;
    int rows;
    int features;
    int depth;
};

constexpr int TILE = 128; // rows and features of a block
constexpr int WARP_ROWS = 32;
constexpr int WARP_FEATURES = 64;
constexpr int STAGES = 6;

static_assert(TD_PADDING % WARP_FEATURES == 0, "a warp's features are all in or all out");

// One chunk of some rows or features. A line's packets are permuted, so that either way of reading
// them finds them in different banks.
struct chunk_lines {
    uint4 packets[TILE][4];

    __device__ uint4 *at(int line, int packet)
    {
        return &packets[line][packet ^ line / 2 % 4];
    }

    // A lane's part of eight lines, with the columns that it has in a product of few rows.
    __device__ uint4 read(int first_line, bool is_held)
    {
        const lane_place lane;

        return is_held ? *at(first_line + lane.line, lane.part)
                       : load_fragments(at(first_line + threadIdx.x % 8, threadIdx.x % WARP / 8));
    }
};

struct stage {
    chunk_lines x;
    chunk_lines matrix;
};

// Goes through the chunks share by share.
struct chunk_walk {
    int chunk = 0;
    int share = 0;
    int in_run = 0;

    // Returns whether that ended a share.
    __device__ bool advance(const depth_split &split)
    {
        chunk++;
        if (++in_run == split.run) {
            in_run = 0;
            chunk += (split.shares - 1) * split.run;
        }
        if (chunk < split.chunks) {
            return false;
        }
        chunk = ++share * split.run;
        in_run = 0;
        return true;
    }
};

template <typename T, bool IS_HELD>
__global__ __launch_bounds__(THREADS) void multiply_narrow(product<T> call, depth_split split)
{
    constexpr int ROW_TILES = WARP_ROWS / 8;
    constexpr int FEATURE_TILES = WARP_FEATURES / 16;
    extern __shared__ stage stages[];

    const lane_place lane;
    const int first_row = blockIdx.x * TILE;
    const int first_feature = blockIdx.y * TILE;
    const int own_row = warp_number() / (TILE / WARP_FEATURES) * WARP_ROWS;
    const int own_feature = warp_number() % (TILE / WARP_FEATURES) * WARP_FEATURES;
    const bool idle =
        first_row + own_row >= call.rows || first_feature + own_feature >= call.features;
    chunk_walk fetched;
    chunk_walk used;

    // A line that would lie outside repeats the last, and its results are dropped.
    const auto fetch = [&](int turn) {
        stage &to = stages[turn % STAGES];
        const int column = fetched.chunk * CHUNK + 8 * lane.part;

        for (int line = threadIdx.x / 4; line < TILE && turn < split.chunks; line += THREADS / 4) {
            const size_t row = min(first_row + line, call.rows - 1);
            const size_t feature = min(first_feature + line, call.features - 1);

            start_copy(to.x.at(line, lane.part), call.x + row * call.depth + column);
            start_copy(to.matrix.at(line, lane.part), call.matrix + feature * call.depth + column);
        }
        commit_copies();
        fetched.advance(split);
    };

    release_next_kernel();
    wait_for_previous_kernel();
    for (int turn = 0; turn < STAGES - 1; turn++) {
        fetch(turn);
    }

    float share[ROW_TILES][FEATURE_TILES][4] = {};
    float sums[ROW_TILES][FEATURE_TILES][4] = {};
    for (int turn = 0; turn < split.chunks; turn++) {
        stage &from = stages[turn % STAGES];

        wait_for_copies<STAGES - 2>();
        __syncthreads();
        fetch(turn + STAGES - 1);
        if (idle) {
            continue;
        }

        uint4 x[ROW_TILES];
#pragma unroll
        for (int r = 0; r < ROW_TILES; r++) {
            x[r] = from.x.read(own_row + 8 * r, IS_HELD);
        }
#pragma unroll
        for (int f = 0; f < FEATURE_TILES; f++) {
            const uint4 upper = from.matrix.read(own_feature + 16 * f, IS_HELD);
            const uint4 lower = from.matrix.read(own_feature + 16 * f + 8, IS_HELD);

#pragma unroll
            for (int r = 0; r < ROW_TILES; r++) {
                multiply_chunk<T>(share[r][f], upper, lower, x[r]);
            }
        }
        if (used.advance(split)) {
#pragma unroll
            for (int i = 0; i < ROW_TILES * FEATURE_TILES * 4; i++) {
                ((float *)sums)[i] += ((float *)share)[i];
                ((float *)share)[i] = 0;
            }
        }
    }

#pragma unroll
    for (int i = 0; i < ROW_TILES * 2; i++) {
        const size_t row = first_row + own_row + i / 2 * 8 + 2 * lane.part + i % 2;
        float *out = call.out + row * call.features + first_feature + own_feature + lane.line;

#pragma unroll
        for (int f = 0; f < FEATURE_TILES * 2 && !idle && row < call.rows; f++) {
            out[8 * f] = sums[i / 2][f / 2][f % 2 * 2 + i % 2];
        }
    }
}

} // namespace

void td_cuda_ordered_product(td_cuda_call call, float *out)
{
    const int rows = call.rows;
    const td_weight matrix = td_cuda_matrix(call);

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const product<T> arguments = {
            out,
            (const T *)td_cuda_operand(call),
            (const T *)matrix.data,
            rows,
            matrix.rows,
            matrix.columns,
        };

        const dim3 blocks(TD_DIVIDE_UP(rows, TILE), TD_DIVIDE_UP(matrix.rows, TILE));

        launch(call.state->lane,
               call.state->holds_weights ? multiply_narrow<T, true> : multiply_narrow<T, false>,
               {blocks, THREADS, STAGES * sizeof(stage)}, arguments, depth_split(call));
    });
}
