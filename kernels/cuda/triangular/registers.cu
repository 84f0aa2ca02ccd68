// Cholesky factors of matrices that fit in the registers of a warp, or of a part of one.
#include "kernels/cuda/triangular/factoring.cuh"
#include "kernels/cuda/triangular/pivot.cuh"
#include "kernels/cuda/triangular/staging.cuh"

namespace
{

constexpr int THREADS = 2 * WARP;

// A matrix on its way in, and then its factor, transposed, on its way out.
template <typename T, int N>
struct alignas(16) staging {
    T at[N][PADDED<T, N>];
    T to_other_banks[N / 2];
};

// A lane has a row of the top half in `upper`, and one of the bottom half in `lower`, so a value
// that is broadcast feeds both. Leaves the factor, transposed, in `columns`. Entries above the
// diagonal may hold anything, and reach no other.
template <typename T, int LANES, int N, int STRIDE>
__device__ void eliminate(T (&upper)[LANES], T (&lower)[N], T (*columns)[STRIDE])
{
    const int lane = threadIdx.x % LANES;
    T scale = inverse_root(__shfl_sync(ALL_LANES, upper[0], 0, LANES));

#pragma unroll
    for (int j = 0; j < N; j++) {
        const T above = j < LANES ? upper[j % LANES] *= scale : 0;
        const T below = lower[j] *= scale;

        // The next pivot needs only its own row, and so need not wait for the broadcast.
        const int next = (j + 1) % N;
        const T pivot = next < LANES ? fma(-above, above, upper[next % LANES])
                                     : fma(-below, below, lower[next]);
        const T next_pivot = __shfl_sync(ALL_LANES, pivot, next, LANES);

        if (j < LANES) {
            columns[j][lane] = above;
        }
        columns[j][LANES + lane] = below;
        __syncwarp();
        scale = inverse_root(next_pivot);
        for_entries<N>(columns[j], j + 1, [&](int c, T entry) {
            if (c < LANES) {
                upper[c % LANES] = fma(-above, entry, upper[c % LANES]);
            }
            lower[c] = fma(-below, entry, lower[c]);
        });
    }
}

// N / 2 lanes take a matrix of up to N rows.
template <typename T, int N>
__global__ __launch_bounds__(THREADS) void factor(factoring<T> batch)
{
    constexpr int LANES = N / 2;
    __shared__ staging<T, N> staged[THREADS / LANES];
    auto &square = staged[threadIdx.x / LANES].at;
    const int lane = threadIdx.x % LANES;
    const int64_t matrix = (int64_t)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
    const int n = matrix < batch.count ? batch.n : 0;
    T upper[LANES];
    T lower[N];

    take_turn();
    for (int first = 0; first < N; first += LANES) {
        const T *top = batch.a + batch.offset(matrix, first, first + lane);

        start_reading(&square[first], first + lane, {top, n, n - first, lane});
    }
    finish_reading();
    read_row(upper, square[lane]);
    read_row(lower, square[LANES + lane]);
    __syncwarp();
    eliminate(upper, lower, square);

    const auto failure_from = [&](int start) {
        const int row = start + lane;
        const int first = first_failure<LANES>(row < n && !(square[row][row] > 0));

        return first ? start + first : 0;
    };
    const int early = failure_from(0);
    const int late = failure_from(LANES);
    const int info = early ? early : late;

    if (lane == 0 && n > 0) {
        batch.info[matrix] = info;
    }
    for (int column = lane; column < n; column += LANES) {
        T *top = batch.l + batch.offset(matrix, 0, column);

        write_column({top, n, n, column}, square[column], info != 0);
    }
}

template <typename T, int N>
void launch_smallest(const td_cuda_lane *lane, factoring<T> batch)
{
    if constexpr (N < LARGEST_IN_REGISTERS<T>) {
        if (batch.n > N) {
            return launch_smallest<T, 2 * N>(lane, batch);
        }
    }
    launch(lane, factor<T, N>, {dim3(TD_DIVIDE_UP(batch.count, 2 * THREADS / N)), THREADS}, batch);
}

} // namespace

template <typename T>
void factor_in_registers(const td_cuda_lane *lane, factoring<T> batch)
{
    launch_smallest<T, 8>(lane, batch);
}

template void factor_in_registers(const td_cuda_lane *, factoring<float>);
template void factor_in_registers(const td_cuda_lane *, factoring<double>);
