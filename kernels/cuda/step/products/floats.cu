// A whole linear op of an f32 model: norm, product, bias and sink.
//
// A warp takes four features of a few rows. Runs of the depth are dealt in turn to the warps that
// share those features, and a warp's first run is in its registers before the previous kernel ends.
// The order of the sums depends on the matrix alone.
#include "kernels/cuda/common/warp_sums.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"

namespace
{

constexpr int WARPS = 8;
constexpr int FEATURES = 4; // of a warp
constexpr int RUN_SWEEPS = 3;
constexpr int RUN = RUN_SWEEPS * WARP_SWEEP;

// Of a block.
constexpr int FEW_ROWS = 2;
constexpr int MOST_ROWS = 8;

static_assert(TD_PADDING % (WARPS * FEATURES) == 0, "a block's features are all in the matrix");

struct arguments {
    const float *matrix;
    bool is_widened;
    const float *x; // null if each block norms the rows for itself
    int rows;
    int depth;
    int shares;
    row_norm norm;
    sink_target sink;
};

// A lane's part of a run.
struct held_run {
    float4 weights[RUN_SWEEPS][FEATURES];

    __device__ void load(const float *lines, int column, int depth)
    {
#pragma unroll
        for (int s = 0; s < RUN_SWEEPS; s++, column += WARP_SWEEP) {
#pragma unroll
            for (int f = 0; f < FEATURES; f++) {
                weights[s][f] =
                    as_floats(column < depth ? load_weights(lines + f * depth + column) : uint4{});
            }
        }
    }

    __device__ void multiply(float *sums, const float *row, int column, int depth) const
    {
#pragma unroll
        for (int s = 0; s < RUN_SWEEPS; s++, column += WARP_SWEEP) {
            const float4 x = column < depth ? load_four(row + column) : float4{};

#pragma unroll
            for (int f = 0; f < FEATURES; f++) {
                const float4 w = weights[s][f];

                sums[f] = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sums[f]))));
            }
        }
    }
};

template <int ROWS, typename Value>
__global__ __launch_bounds__(WARPS *WARP, 2) void linear(const __grid_constant__ arguments call)
{
    using value_sink = feature_sink<float, Value>;
    constexpr int SUMS = ROWS * FEATURES;
    extern __shared__ float4 staged[];
    __shared__ __align__(16) float parts[WARPS][SUMS];

    const int warp = warp_number();
    const int lane = threadIdx.x % WARP;
    const int depth = call.depth;
    const int groups = WARPS / call.shares;
    const int row_blocks = TD_DIVIDE_UP(call.rows, ROWS);
    const int first_row = blockIdx.x % row_blocks * ROWS;
    const int rows = min(call.rows - first_row, ROWS);
    const int first_feature = blockIdx.x / row_blocks * groups * FEATURES;
    const float *lines =
        call.matrix + (size_t)(first_feature + warp / call.shares * FEATURES) * depth;
    int run = warp % call.shares * RUN;
    held_run held;

    release_next_kernel();
    if (call.is_widened) {
        wait_for_previous_kernel();
    }
    held.load(lines, run + 4 * lane, depth);

    // The first threads take the sums to the sink.
    const int own_group = min((int)threadIdx.x * value_sink::COUNT / SUMS, groups);
    const int own_sum = threadIdx.x * value_sink::COUNT % SUMS;
    const int own_row = first_row + min(own_sum / FEATURES, rows - 1);
    const bool delivers = own_group < groups && own_sum / FEATURES < rows;
    const value_sink sink(call.sink,
                          first_feature + own_group % groups * FEATURES + own_sum % FEATURES);
    const auto place = sink.early_place(call.sink, own_row, call.sink.first_key(own_row), delivers);

    float *normed = (float *)staged + 2 * depth;
    const float *x = call.x ? call.x + (size_t)first_row * depth : normed;
    if (!call.x) {
        call.norm.stage(staged);
    }
    wait_after_working_out();
    if (!call.x) {
        if (warp < rows) {
            call.norm.apply(normed + warp * depth, first_row + warp, staged);
        }
        __syncthreads();
    }

    float sums[SUMS] = {};
    while (run < depth) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            held.multiply(sums + r * FEATURES, x + min(r, rows - 1) * depth, run + 4 * lane, depth);
        }
        run += call.shares * RUN;
        held.load(lines, run + 4 * lane, depth);
    }
    parts[warp][lane * SUMS / WARP] = warp_sums<SUMS>(sums);
    __syncthreads();

    if (delivers) {
        Value sum = {};

        for (int share = 0; share < call.shares; share++) {
            sum = sum + *(const Value *)&parts[own_group * call.shares + share][own_sum];
        }
        sink.put(call.sink, place, sum);
    }
}

int shares_of(td_weight matrix)
{
    int shares = 1;

    while (shares < WARPS && shares * RUN < matrix.columns) {
        shares *= 2;
    }
    return shares;
}

// The blocks that read the same weights are neighbours.
dim3 blocks_of(td_cuda_call call, int block_rows)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int block_features = WARPS / shares_of(matrix) * FEATURES;

    return dim3(TD_DIVIDE_UP(call.rows, block_rows) * (matrix.rows / block_features));
}

template <int ROWS>
auto kernel_for(td_cuda_call call)
{
    return call.op->sink == TD_TO_QKV && call.state->memory.shape.head_size % FEATURES != 0
               ? linear<ROWS, float>
               : linear<ROWS, float4>;
}

size_t bytes_to_norm(td_cuda_call call)
{
    return (size_t)(2 + call.rows) * td_cuda_matrix(call).columns * sizeof(float);
}

} // namespace

// Only a model that holds its weights gives a row's norm to one warp. A head has too many blocks
// for each to repeat it.
bool td_cuda_floats_can_norm(td_cuda_call call)
{
    return call.state->holds_weights && call.op->kind == TD_STEP_LINEAR && call.rows <= MOST_ROWS &&
           2 * (bytes_to_norm(call) + STATIC_SHARED) <= call.state->lane->shared_memory;
}

void td_cuda_float_product(td_cuda_call call)
{
    const td_weight matrix = td_cuda_matrix(call);
    const bool is_few = call.rows <= FEW_ROWS;
    const arguments all = {
        (const float *)matrix.data,
        call.widened != nullptr,
        call.fuses_norm ? nullptr : (const float *)td_cuda_operand(call),
        call.rows,
        matrix.columns,
        shares_of(matrix),
        call.fuses_norm ? row_norm(call) : row_norm{},
        sink_target(call),
    };

    launch(call.state->lane, is_few ? kernel_for<FEW_ROWS>(call) : kernel_for<MOST_ROWS>(call),
           {blocks_of(call, is_few ? FEW_ROWS : MOST_ROWS), WARPS * WARP,
            call.fuses_norm ? bytes_to_norm(call) : 0},
           all);
}
