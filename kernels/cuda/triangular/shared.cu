// Cholesky factors of matrices that fit in a block's shared memory. A thread has a row, and takes
// it through registers a panel of columns at a time.
#include "kernels/cuda/triangular/factoring.cuh"
#include "kernels/cuda/triangular/square.cuh"
#include "kernels/cuda/triangular/staging.cuh"

namespace
{

// A warp's rows of a panel. They come in by rows, and their factor stays behind transposed.
template <typename T>
using square = T[WARP][PADDED<T, WARP>];

// Those of the lower triangle, row after row.
__host__ __device__ int index_of(int warp, int panel)
{
    return warp * (warp + 1) / 2 + panel;
}

// Subtracts what the panel `earlier` gives a square. A lane takes a patch and not a row, since that
// reads a third as much.
template <typename T>
__device__ void subtract_product(square<T> *squares, int warp, int panel, int earlier)
{
    constexpr int ROWS = 4;
    constexpr int COLUMNS = 8;
    const int top = threadIdx.x % WARP / (WARP / COLUMNS) * ROWS;
    const int left = threadIdx.x % (WARP / COLUMNS) * COLUMNS;
    square<T> &target = squares[index_of(warp, panel)];
    T patch[ROWS][COLUMNS];

#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        read_row(patch[i], &target[top + i][left]);
    }
#pragma unroll 8
    for (int k = 0; k < WARP; k++) {
        T of_rows[ROWS];

        read_row(of_rows, &squares[index_of(warp, earlier)][k][top]);
        for_entries<COLUMNS>(&squares[index_of(panel, earlier)][k][left], 0, [&](int c, T entry) {
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                patch[i][c] = fma(-of_rows[i], entry, patch[i][c]);
            }
        });
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        write_row(&target[top + i][left], patch[i]);
    }
    __syncwarp();
}

// Subtracts the panel before `next`. Each warp does its own square of `next`, and the one that has
// just run out of rows does all later panels meanwhile.
template <typename T>
__device__ void subtract_panel(square<T> *squares, int warp, int next)
{
    const bool is_free = warp == next - 1;
    const int end = is_free ? blockDim.x / WARP : warp + 1;

    for (int row = is_free ? next + 1 : warp; row < end && row >= next; row++) {
#pragma unroll 1
        for (int panel = next + is_free; panel <= (is_free ? row : next); panel++) {
            subtract_product(squares, row, panel, next - 1);
        }
    }
}

template <typename T>
__device__ void write_transposed(square<T> &to, const T (&row)[WARP])
{
#pragma unroll
    for (int c = 0; c < WARP; c++) {
        to[c][threadIdx.x % WARP] = row[c];
    }
}

// Returns what factor_square does to the warp on the diagonal, and 0 to the others.
template <typename T>
__device__ int factor_panel(square<T> *squares, column_gates &gates, int warp, int panel)
{
    square<T> &own = squares[index_of(warp, min(panel, warp))];
    const auto triangle = [&](int j) { return squares[index_of(panel, panel)][j]; };
    T row[WARP];
    int failure = 0;

    read_row(row, own[threadIdx.x % WARP]);
    __syncwarp();
    if (warp == panel) {
        failure = factor_square<false>(row, triangle, gates);
    } else if (warp > panel) {
        substitute(row, triangle, &gates, panel);
        write_transposed(own, row);
    }
    __syncthreads();
    if (warp == panel) {
        write_transposed(own, row);
        __syncwarp();
    }
    return failure;
}

template <typename T>
__global__ __launch_bounds__(LARGEST_IN_SHARED, 16 / sizeof(T)) void factor(factoring<T> batch,
                                                                            int first, int size)
{
    extern __shared__ uint4 memory[];
    __shared__ column_gates gates;
    __shared__ int info;
    square<T> *squares = (square<T> *)memory;
    const int64_t corner = batch.offset(blockIdx.x, first, first);
    const int warps = blockDim.x / WARP;
    const int warp = warp_number();
    const int lane = threadIdx.x % WARP;

    const auto column_of = [&](auto *matrices, int panel) {
        const int column = panel * WARP + lane;
        const int top = warp * WARP;

        return column_place<std::remove_pointer_t<decltype(matrices)>>{
            matrices + corner + batch.offset(0, top, column), batch.n,
            column < size ? min(size - top, WARP) : 0, column - top};
    };

    if (threadIdx.x == 0) {
        gates.init();
        info = 0;
    }
    take_turn();
    for (int panel = 0; panel <= warp; panel++) {
        start_reading(squares[index_of(warp, panel)], lane, column_of(batch.a, panel));
    }
    finish_reading();
    __syncthreads();
#pragma unroll 1
    for (int panel = 0; panel < warps; panel++) {
        if (panel > 0) {
            subtract_panel(squares, warp, panel);
        }

        const int failure = factor_panel(squares, gates, warp, panel);
        if (lane == 0 && failure != 0 && panel * WARP + failure <= size) {
            atomicCAS(&info, 0, first + panel * WARP + failure);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0 && (first == 0 || batch.info[blockIdx.x] == 0)) {
        batch.info[blockIdx.x] = info;
    }
    for (int panel = 0; panel < warps; panel++) {
        write_column(column_of(batch.l, panel), squares[index_of(warp, min(panel, warp))][lane],
                     info != 0);
    }
}

} // namespace

template <typename T>
void factor_in_shared(const td_cuda_lane *lane, factoring<T> batch, int first, int size)
{
    const int warps = TD_DIVIDE_UP(size, WARP);

    launch(lane, factor<T>,
           {dim3(batch.count), warps * WARP, index_of(warps, 0) * sizeof(square<T>)}, batch, first,
           size);
}

template void factor_in_shared(const td_cuda_lane *, factoring<float>, int, int);
template void factor_in_shared(const td_cuda_lane *, factoring<double>, int, int);
