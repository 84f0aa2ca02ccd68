// Our own kernel for products that are too tiny for a tile: a thread takes one element of the
// result.
#include "kernels/cuda/common/moves.cuh"
#include "kernels/cuda/ops/products/batch.cuh"

namespace
{

constexpr int THREADS = 256;
constexpr int AT_ONCE = 8; // terms

struct strided {
    batched matrices;
    int64_t row_stride;
    int64_t column_stride;

    strided(const td_matrix &matrix, int rank)
        : matrices(matrix, rank), row_stride(matrix.row_stride), column_stride(matrix.column_stride)
    {
    }

    template <typename T>
    __device__ T *at(uint3 index, unsigned row, unsigned column) const
    {
        return (T *)matrices.at(index) + row * row_stride + column * column_stride;
    }
};

struct dot_job {
    strided a, b, out, bias;
    batch_axes axes;
    divisor rows, columns;
    unsigned count;
    int depth;
    int a_step, b_step; // along the depth
};

template <typename T>
__global__ __launch_bounds__(THREADS) void multiply_dots(const __grid_constant__ dot_job job)
{
    const unsigned element = min(blockIdx.x * THREADS + threadIdx.x, job.count - 1);
    const unsigned column = element % job.columns;
    const unsigned row = element / job.columns % job.rows;
    const uint3 index = job.axes.index_of(element / job.columns / job.rows);
    const T *a = job.a.at<T>(index, row, 0);
    const T *b = job.b.at<T>(index, 0, column);
    T *out = job.out.at<T>(index, row, column);
    float sum = 0;

    prefetch(a);
    prefetch(b);
    take_turn();

    const T bias = job.bias.matrices.data ? *job.bias.at<T>(index, row, column) : T(0.0f);
#pragma unroll 1
    for (int first = 0; first < job.depth; first += AT_ONCE) {
        T terms[AT_ONCE][2];

#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const bool exists = first + i < job.depth;

            terms[i][0] = exists ? a[(first + i) * job.a_step] : T(0.0f);
            terms[i][1] = exists ? b[(first + i) * job.b_step] : T(0.0f);
        }
#pragma unroll
        for (const auto &term : terms) {
            sum = fmaf(float(term[0]), float(term[1]), sum);
        }
    }
    if (blockIdx.x * THREADS + threadIdx.x < job.count) {
        *out = T(sum + float(bias));
    }
}

} // namespace

void td_cuda_multiply_dots(const td_cuda_lane *lane, const td_matmul *product)
{
    const td_matmul &all = *product;
    const int rank = all.batch.rank;
    const dot_job job = {
        .a = {all.a, rank},
        .b = {all.b, rank},
        .out = {all.out, rank},
        .bias = {all.bias, rank},
        .axes = batch_axes(all.batch),
        .rows = unsigned(all.rows),
        .columns = unsigned(all.columns),
        .count = unsigned(td_batch_count(&all.batch) * all.rows * all.columns),
        .depth = (int)all.depth,
        .a_step = (int)all.a.column_stride,
        .b_step = (int)all.b.row_stride,
    };

    with_type(all.dtype, [&](auto type) {
        launch(lane, multiply_dots<decltype(type)>, {TD_DIVIDE_UP(job.count, THREADS), THREADS},
               job);
    });
}
