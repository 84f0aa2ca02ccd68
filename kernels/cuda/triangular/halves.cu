// Cholesky factors in f64. A range of columns is halved until its square fits in shared memory, and
// between the halves comes one of cuBLASLt's products.
#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/triangular/factoring.cuh"
#include "kernels/cuda/triangular/solve.cuh"

namespace
{

constexpr int THREADS = 256;

// A product also covers the square above the diagonal, which is wasted. This keeps that small.
constexpr int WIDEST_PRODUCT = 1024;

td_matrix corner_of(const factoring<double> &batch, int row, int column)
{
    return {TD_F64, batch.l + batch.offset(0, row, column), batch.n, 1, {batch.offset(1)}};
}

// The system whose solution is the factor's rows below a square on the diagonal, transposed.
triangular_system below_square(const factoring<double> &batch, int first, int end)
{
    const td_matrix below = td_transposed(corner_of(batch, end, first));
    const td_matrix square = corner_of(batch, first, first);

    return {{below, square, below, {1, {batch.count}}, end - first, batch.n - end}, false};
}

// The columns before `first` have been subtracted from these.
td_status factor_columns(const td_cuda_lane *lane, const factoring<double> &batch, int first,
                         int end, void *exchange, td_error *error)
{
    const int width = end - first;

    if (width <= LARGEST_IN_SHARED) {
        factor_in_shared(lane, batch, first, width);
        if (end < batch.n) {
            solve_directly(lane, below_square(batch, first, end), exchange);
        }
        return TD_OK;
    }

    const int middle = TD_ROUND_UP(end - TD_MIN(width / 2, WIDEST_PRODUCT), LARGEST_IN_SHARED);
    td_matmul between = {};

    between.out = corner_of(batch, middle, middle);
    between.a = corner_of(batch, middle, first);
    between.b = td_transposed(between.a);
    between.batch = {1, {batch.count}};
    between.rows = batch.n - middle;
    between.depth = middle - first;
    between.columns = end - middle;
    between.dtype = TD_F64;
    TD_TRY(factor_columns(lane, batch, first, middle, exchange, error));
    TD_TRY(td_gemm_subtract(lane->gemm, between, lane->stream, error));
    return factor_columns(lane, batch, middle, end, exchange, error);
}

__global__ void clear_upper(factoring<double> batch)
{
    double *row = batch.l + (int64_t)blockIdx.x * batch.n;

    take_turn();
    for (int column = blockIdx.x % batch.n + 1 + threadIdx.x; column < batch.n; column += THREADS) {
        row[column] = 0;
    }
}

} // namespace

td_status factor_blocked(td_op_call *call, factoring<double> batch, td_error *error)
{
    const td_cuda_lane *lane = call->cuda;
    const size_t bytes = exchange_bytes(below_square(batch, 0, LARGEST_IN_SHARED));
    void *exchange;

    TD_TRY(call->workspace(call, &exchange, bytes, error));
    TD_CUDA_TRY(cudaMemcpyAsync(batch.l, batch.a, batch.offset(batch.count) * sizeof(double),
                                cudaMemcpyDeviceToDevice, lane->stream));
    batch.a = batch.l;
    TD_TRY(factor_columns(lane, batch, 0, batch.n, exchange, error));
    launch(lane, clear_upper, {dim3(batch.count * batch.n), THREADS}, batch);
    return TD_OK;
}
