// One warp factors a square of 32 rows on the diagonal, and others solve the rows below it, close
// behind. A lane has a row in registers. Entries above the diagonal may hold anything, and reach no
// other.
//
// The factor passes between them as a triangle in shared memory: `triangle(j)` points to column j,
// whose diagonal entry is inverted.
#ifndef TD_CUDA_TRIANGULAR_SQUARE_CUH
#define TD_CUDA_TRIANGULAR_SQUARE_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/triangular/pivot.cuh"
#include "kernels/cuda/triangular/row.cuh"

// Each opens when its columns of the triangle are written. A square is one lap.
struct column_gates {
    static constexpr int COLUMNS = 8;

    barrier at[WARP / COLUMNS];

    __device__ void init()
    {
        for (barrier &gate : at) {
            gate.init(WARP);
        }
    }
};

// Returns the number, from 1, of the first pivot that failed, or 0.
//
// Every lane works out each pivot for itself, from two entries that it was sent a column ahead, so
// the chain of pivots waits for no other lane.
template <bool SCALED, typename T, typename Triangle>
__device__ inline int factor_square(T (&row)[WARP], Triangle triangle, column_gates &gates)
{
    const int lane = threadIdx.x % WARP;
    const auto from = [](int source, T value) { return __shfl_sync(ALL_LANES, value, source); };
    T scale = inverse_root<SCALED>(from(0, row[0]));
    T next_entry = from(1, row[0]);
    T next_diagonal = from(1, row[1]);

#pragma unroll
    for (int j = 0; j < WARP; j++) {
        const T own = row[j] *= scale;
        const auto update = [&](int c, T entry) { row[c] = fma(-own, entry, row[c]); };

        triangle(j)[lane] = lane == j ? scale : own;
        if (j + 1 < WARP) {
            const T entry = next_entry * scale;

            scale = inverse_root<SCALED>(fma(-entry, entry, next_diagonal));
            update(j + 1, entry);
        }
        if (j + 2 < WARP) {
            next_entry = from(j + 2, row[j + 1]);
            next_diagonal = from(j + 2, fma(-own, own, row[j + 2]));
        }
        if ((j + 1) % gates.COLUMNS == 0) {
            gates.at[j / gates.COLUMNS].arrive();
        }
        __syncwarp();
        for_entries<WARP>(triangle(j), j + 2, update);
    }
    return first_failure(!isfinite(triangle(lane)[lane]));
}

// It needs no gates if the triangle is already whole.
template <typename T, typename Triangle>
__device__ inline void substitute(T (&row)[WARP], Triangle triangle, column_gates *gates, int lap)
{
#pragma unroll
    for (int j = 0; j < WARP; j++) {
        if (j % column_gates::COLUMNS == 0 && gates) {
            gates->at[j / column_gates::COLUMNS].wait(lap);
        }
        for_entries<WARP>(triangle(j), j, [&](int c, T entry) {
            row[c] = c == j ? row[j] * entry : fma(-row[j], entry, row[c]);
        });
    }
}

#endif
