// The end of a model that gives vectors: pooling each text's rows, and the dense ops after that.
// The last of them writes straight to the host.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"

namespace
{

constexpr int WARPS = 8;
constexpr int COLUMNS = 4 * WARP; // of a block that pools
constexpr int TILE = 4;           // vectors, and features, of a warp in a dense op

struct vectors {
    float *data;
    int stride;
};

// What the dense ops before `end` have made. Each has an array of its own, whose padding stays
// zero.
vectors vectors_before(td_cuda_call call, const td_step_op *end)
{
    const td_cuda_memory &memory = call.state->memory;
    const int stride = td_padded(memory.shape.pooled_width);
    size_t index = 0;

    for (const td_step_op *op = call.state->ops; op < end; op++) {
        index += op->kind == TD_STEP_DENSE;
    }
    return {memory.pooled + index * td_most_vectors(memory.capacity) * stride, stride};
}

vectors destination(td_cuda_call call)
{
    const td_step_op *last = call.state->ops + call.state->op_count - 1;

    if (call.op == last || last->kind == TD_STEP_POOL) {
        return {call.step->results.vectors, call.state->memory.shape.vector_width};
    }
    return vectors_before(call, call.op + 1);
}

// A NaN stays one.
__device__ inline float combine(float a, float b, td_text_pooling pooling)
{
    return pooling != TD_MAX_OF_ROWS ? a + b : a > b || a != a ? a : b;
}

// A block takes some columns of one output, and its warps take the rows in turn. Without `packed`,
// output i is row i.
template <typename T>
__global__ __launch_bounds__(WARPS *WARP) void pool(vectors out, const T *rows, int width,
                                                    const td_packed_entry *packed,
                                                    td_text_pooling pooling)
{
    __shared__ __align__(16) float of_warp[WARPS][COLUMNS];
    const int own = threadIdx.x % WARP * 4;
    const int column = min(blockIdx.y * COLUMNS + own, td_padded(width) - 4);

    take_turn();
    int first = packed ? packed[blockIdx.x].output : blockIdx.x;
    if (first < 0) {
        return;
    }

    const td_tile text = packed ? packed[first].text : td_tile{first, 1};
    const int end = pooling == TD_FIRST_ROW ? first + 1 : text.row + text.count;
    const float empty = pooling == TD_MAX_OF_ROWS ? -INFINITY : 0;
    float4 sums = {empty, empty, empty, empty};

    first = pooling == TD_LAST_ROW ? end - 1 : first;
#pragma unroll 4
    for (int row = first + threadIdx.x / WARP; row < end; row += WARPS) {
        const float4 four = load_four(rows + (size_t)row * td_padded(width) + column);
        const float weight = pooling == TD_WEIGHTED_MEAN_OF_ROWS ? row - text.row + 1 : 1;

        sums = {
            combine(sums.x, four.x * weight, pooling), combine(sums.y, four.y * weight, pooling),
            combine(sums.z, four.z * weight, pooling), combine(sums.w, four.w * weight, pooling)};
    }
    store_as(&of_warp[threadIdx.x / WARP][own], sums);
    __syncthreads();

    const int feature = blockIdx.y * COLUMNS + threadIdx.x;
    if (threadIdx.x >= COLUMNS || feature >= width) {
        return;
    }

    const float count = end - first;
    const float divisor = pooling == TD_MEAN_OF_ROWS        ? count
                          : pooling == TD_ROOT_MEAN_OF_ROWS ? sqrtf(count)
                          : pooling == TD_WEIGHTED_MEAN_OF_ROWS
                              ? count * (first + end + 1 - 2 * text.row) / 2
                              : 1;
    float total = empty;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        total = combine(total, of_warp[warp][threadIdx.x], pooling);
    }
    out.data[(size_t)blockIdx.x * out.stride + feature] = total / divisor;
}

__device__ inline float activate_dense(float x, td_dense_activation activation)
{
    return activation == TD_DENSE_TANH   ? tanhf(x)
           : activation == TD_DENSE_RELU ? activate(x, TD_RELU)
           : activation == TD_DENSE_GELU ? activate(x, TD_GELU)
                                         : x;
}

__global__ __launch_bounds__(WARPS *WARP) void dense(vectors out, vectors in, int count,
                                                     td_weight matrix, const float *bias,
                                                     td_dense_activation activation)
{
    const int lane = threadIdx.x % WARP;
    const int first_vector = blockIdx.x * TILE;
    const int first_feature = (blockIdx.y * WARPS + threadIdx.x / WARP) * TILE;
    float sums[TILE * TILE] = {};

    take_turn();
    if (first_feature >= matrix.rows) {
        return;
    }
    for (int column = 4 * lane; column < matrix.columns; column += 4 * WARP) {
        float4 x[TILE];
        float4 w[TILE];

#pragma unroll
        for (int i = 0; i < TILE; i++) {
            const size_t feature = min(first_feature + i, matrix.rows - 1);

            x[i] =
                load_four(in.data + (size_t)min(first_vector + i, count - 1) * in.stride + column);
            w[i] = load_four((const float *)matrix.data + feature * matrix.columns + column);
        }
#pragma unroll
        for (int i = 0; i < TILE * TILE; i++) {
            const float4 a = x[i / TILE];
            const float4 b = w[i % TILE];

            sums[i] = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sums[i]))));
        }
    }

    float own = 0;
#pragma unroll
    for (int i = 0; i < TILE * TILE; i++) {
        const float sum = warp_sum(sums[i]);

        own = lane == i ? sum : own;
    }

    const int vector = first_vector + lane / TILE;
    const int feature = first_feature + lane % TILE;
    if (lane < TILE * TILE && vector < count && feature < matrix.rows) {
        out.data[(size_t)vector * out.stride + feature] =
            activate_dense(own + (bias ? bias[feature] : 0), activation);
    }
}

} // namespace

void td_cuda_pool(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const bool is_encoder = memory.shape.is_encoder;
    const dim3 blocks(call.rows, TD_DIVIDE_UP(memory.shape.width, COLUMNS));
    vectors out = destination(call);

    out.data += call.op->first_column;
    if (!is_encoder) {
        td_cuda_norm(call, memory.product, TD_F32, memory.entries);
    }
    with_type(is_encoder ? memory.shape.dtype : TD_F32, [&](auto type) {
        using T = decltype(type);

        launch(call.state->lane, pool<T>, {blocks, WARPS * WARP}, out,
               (const T *)(is_encoder ? memory.normed : memory.product), memory.shape.width,
               memory.packed, call.op->pooling);
    });
}

void td_cuda_dense(td_cuda_call call)
{
    const td_step_op &op = *call.op;
    const td_weight matrix = td_cuda_matrix(call);
    const dim3 blocks(TD_DIVIDE_UP(call.rows, TILE), TD_DIVIDE_UP(matrix.rows, WARPS * TILE));

    launch(call.state->lane, dense, {blocks, WARPS * WARP}, destination(call),
           vectors_before(call, call.op), call.rows, matrix,
           td_cuda_floats(call, op.has_bias, op.bias), op.dense_activation);
}
