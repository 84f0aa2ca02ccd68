// Triangular solves. A system is halved until it fits in shared memory, and between the halves
// comes one of cuBLASLt's products.
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/cuda/ops/overlap.cuh"
#include "kernels/cuda/triangular/solve.cuh"
#include "kernels/cuda/triangular/staging.cuh"

namespace
{

// A warp takes some columns, and a lane some rows of them.
constexpr int HELD_ROWS = 2;
constexpr int HELD_COLUMNS = 4;
constexpr int LARGEST_WHOLE = HELD_ROWS * WARP;
constexpr int STRIDE = LARGEST_WHOLE + 1;
constexpr int MOST_WARPS = 8;

// One matrix of a batch, through its strides.
template <typename T>
struct view {
    T *data;
    int64_t row_stride;
    int64_t column_stride;

    __device__ view(const td_matrix &matrix, const td_shape &batch, int64_t index)
        : data((T *)matrix.data + td_batch_offset(&matrix, &batch, index)),
          row_stride(matrix.row_stride), column_stride(matrix.column_stride)
    {
    }

    __device__ T &operator()(int64_t row, int64_t column) const
    {
        return data[row * row_stride + column * column_stride];
    }
};

// An upper triangle is a lower one with its rows and columns in the opposite order.
struct order {
    int n;
    bool reversed;

    __device__ int operator()(int index) const
    {
        return reversed ? n - 1 - index : index;
    }
};

template <typename T>
__device__ void read_triangle(T (*lower)[STRIDE], view<const T> triangle, order at)
{
    const bool by_rows = triangle.column_stride == 1;

    for (int slow = threadIdx.x / WARP; slow < at.n; slow += blockDim.x / WARP) {
        for (int fast = threadIdx.x % WARP; fast < at.n; fast += WARP) {
            const int row = by_rows ? slow : fast;
            const int column = by_rows ? fast : slow;

            if (column <= row) {
                __pipeline_memcpy_async(&lower[row][column], &triangle(at(row), at(column)),
                                        sizeof(T));
            }
        }
    }
}

template <typename T>
__device__ void substitute(T (&x)[HELD_ROWS][HELD_COLUMNS], const T (*lower)[STRIDE], int n)
{
    const int lane = threadIdx.x % WARP;

#pragma unroll
    for (int held = 0; held < HELD_ROWS; held++) {
        const int own = held * WARP + lane;
        const T inverse = own < n ? 1 / lower[own][own] : 0;

#pragma unroll 4
        for (int j = held * WARP; j < min(n, (held + 1) * WARP); j++) {
#pragma unroll
            for (int c = 0; c < HELD_COLUMNS; c++) {
                const T solved = __shfl_sync(ALL_LANES, x[held][c] * inverse, j);

#pragma unroll
                for (int later = held; later < HELD_ROWS; later++) {
                    const int row = later * WARP + lane;
                    const T updated = fma(-lower[min(row, n - 1)][j], solved, x[later][c]);

                    x[later][c] = row > j ? updated : x[later][c];
                }
            }
        }
#pragma unroll
        for (int c = 0; c < HELD_COLUMNS; c++) {
            x[held][c] *= inverse;
        }
    }
}

// A block takes a strip of one system's columns.
template <typename T>
__global__ void solve_whole(const __grid_constant__ td_triangular_system system, bool upper,
                            int64_t strips, int64_t first_block)
{
    extern __shared__ uint4 memory[];
    const auto lower = (T(*)[STRIDE])memory;
    const int64_t index = (first_block + blockIdx.x) / strips;
    const int64_t strip = (first_block + blockIdx.x) % strips;
    const int64_t first = (strip * (blockDim.x / WARP) + warp_number()) * HELD_COLUMNS;
    const view<const T> b(system.b, system.batch, index);
    const view<T> out(system.out, system.batch, index);
    const order at = {(int)system.n, upper};
    T x[HELD_ROWS][HELD_COLUMNS] = {};

    const auto for_held = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < HELD_ROWS * HELD_COLUMNS; i++) {
            const int row = i / HELD_COLUMNS * WARP + threadIdx.x % WARP;
            const int64_t column = first + i % HELD_COLUMNS;

            if (row < at.n && column < system.columns) {
                visit(x[i / HELD_COLUMNS][i % HELD_COLUMNS], at(row), column);
            }
        }
    };

    take_turn();
    read_triangle(lower, view<const T>(system.triangle, system.batch, index), at);
    for_held([&](T &value, int row, int64_t column) { value = b(row, column); });
    finish_reading();
    __syncthreads();
    if (first < system.columns) {
        substitute(x, lower, at.n);
        for_held([&](T value, int row, int64_t column) { out(row, column) = value; });
    }
}

void launch_whole(const td_cuda_lane *lane, const td_triangular_system &system, bool upper)
{
    const td_dtype dtype = system.out.dtype;
    const int64_t wanted =
        TD_MAX(TD_DIVIDE_UP(system.columns, HELD_COLUMNS), TD_DIVIDE_UP(system.n, 16));
    const int warps = TD_MIN(wanted, MOST_WARPS);
    const int64_t strips = TD_DIVIDE_UP(system.columns, warps * HELD_COLUMNS);
    const int64_t blocks = td_batch_count(&system.batch) * strips;

    for (int64_t first = 0; first < blocks; first += INT32_MAX) {
        launch_overlapping(lane, dtype == TD_F64 ? solve_whole<double> : solve_whole<float>,
                           {dim3(TD_MIN(blocks - first, INT32_MAX)), warps * WARP,
                            system.n * STRIDE * td_dtype_size(dtype)},
                           1, system, upper, strips, first);
    }
}

td_triangular_system rows_of(td_triangular_system system, int64_t first, int64_t count)
{
    system.triangle = corner_of(system.triangle, first, first);
    system.out = system.b = corner_of(system.out, first, 0);
    system.n = count;
    return system;
}

// cuBLASLt writes only by rows.
td_matmul written_by_rows(td_matmul product)
{
    const td_matmul given = product;

    if (td_is_transposed(&given.out)) {
        product.out = td_transposed(given.out);
        product.a = td_transposed(given.b);
        product.b = td_transposed(given.a);
        product.rows = given.columns;
        product.columns = given.rows;
    }
    return product;
}

td_matmul shaped_like(const td_triangular_system &system)
{
    td_matmul product = {};

    product.out = system.out;
    product.batch = system.batch;
    product.rows = system.n;
    product.columns = system.columns;
    product.dtype = system.out.dtype;
    return product;
}

} // namespace

td_status solve(const td_cuda_lane *lane, td_triangular_system system, bool upper, td_error *error)
{
    if (system.n <= LARGEST_WHOLE) {
        launch_whole(lane, system, upper);
        return TD_OK;
    }
    if (system.b.data != system.out.data) {
        const td_matmul copy = shaped_like(system);

        td_cuda_finish_product(lane, &copy, system.b);
    }

    const int64_t middle = TD_ROUND_UP(TD_DIVIDE_UP(system.n, 2), LARGEST_WHOLE);
    const td_triangular_system top = rows_of(system, 0, middle);
    const td_triangular_system bottom = rows_of(system, middle, system.n - middle);
    const td_triangular_system &early = upper ? bottom : top;
    const td_triangular_system &late = upper ? top : bottom;
    td_matmul between = shaped_like(late);

    between.a = corner_of(system.triangle, upper ? 0 : middle, upper ? middle : 0);
    between.b = early.out;
    between.depth = early.n;
    TD_TRY(solve(lane, early, upper, error));
    TD_TRY(td_gemm_subtract(lane->gemm, written_by_rows(between), lane->stream, error));
    return solve(lane, late, upper, error);
}

td_status td_solve_on_cuda(td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    td_triangular_system system = td_triangular_system_of(call);

    if (call->op == TD_OP_cholesky_solve) {
        TD_TRY(solve(call->cuda, system, false, error));
        system.b = system.out;
    }

    const bool transposed = attributes->trans || call->op == TD_OP_cholesky_solve;
    if (transposed) {
        system.triangle = td_transposed(system.triangle);
    }
    return solve(call->cuda, system, attributes->upper != transposed, error);
}
