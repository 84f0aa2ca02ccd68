// The triangular solves. A large system of many columns is halved, and between the halves comes one
// of cuBLASLt's products.
#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/cuda/triangular/solve.cuh"

namespace
{

// Beyond both of these, cuBLASLt's faster products repay their launches.
constexpr int FEW_COLUMNS = 32;
constexpr int FEW_ROWS = 256;

int64_t most_rows_at_once(const triangular_system &system)
{
    return system.columns <= FEW_COLUMNS ? system.n : TD_MIN(system.n, FEW_ROWS);
}

td_matrix corner_of(td_matrix matrix, int64_t row, int64_t column)
{
    return td_matrix_at(matrix, row * matrix.row_stride + column * matrix.column_stride);
}

triangular_system rows_of(triangular_system system, int64_t first, int64_t count)
{
    system.triangle = corner_of(system.triangle, first, first);
    system.out = system.b = corner_of(system.out, first, 0);
    system.n = count;
    return system;
}

td_matmul shaped_like(const triangular_system &system)
{
    td_matmul product = {};

    product.out = system.out;
    product.batch = system.batch;
    product.rows = system.n;
    product.columns = system.columns;
    product.dtype = system.out.dtype;
    return product;
}

td_status solve(const td_cuda_lane *lane, const triangular_system &system, void *exchange,
                td_error *error)
{
    if (system.n == most_rows_at_once(system)) {
        solve_directly(lane, system, exchange);
        return TD_OK;
    }
    if (system.b.data != system.out.data) {
        const td_matmul copy = shaped_like(system);

        td_cuda_finish_product(lane, &copy, system.b);
    }

    const bool upper = system.upper;
    const int64_t middle = TD_ROUND_UP(TD_DIVIDE_UP(system.n, 2), FEW_ROWS);
    const triangular_system top = rows_of(system, 0, middle);
    const triangular_system bottom = rows_of(system, middle, system.n - middle);
    const triangular_system &early = upper ? bottom : top;
    const triangular_system &late = upper ? top : bottom;
    td_matmul between = shaped_like(late);

    between.a = corner_of(system.triangle, upper ? 0 : middle, upper ? middle : 0);
    between.b = early.out;
    between.depth = early.n;
    TD_TRY(solve(lane, early, exchange, error));
    TD_TRY(td_gemm_subtract(lane->gemm, between, lane->stream, error));
    return solve(lane, late, exchange, error);
}

} // namespace

td_status td_solve_on_cuda(td_op_call *call, td_error *error)
{
    const bool is_cholesky = call->op == TD_OP_cholesky_solve;
    triangular_system system = {td_triangular_system_of(call), call->attributes.upper};
    const triangular_system largest_part = rows_of(system, 0, most_rows_at_once(system));
    void *exchange;

    TD_TRY(call->workspace(call, &exchange, exchange_bytes(largest_part), error));
    if (is_cholesky) {
        TD_TRY(solve(call->cuda, system, exchange, error));
        system.b = system.out;
    }
    if (is_cholesky || call->attributes.trans) {
        system.triangle = td_transposed(system.triangle);
        system.upper = !system.upper;
    }
    return solve(call->cuda, system, exchange, error);
}
