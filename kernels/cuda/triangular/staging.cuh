// Moves a part of a matrix in and out of shared memory, a column for each lane, at any alignment.
#ifndef TD_CUDA_TRIANGULAR_STAGING_CUH
#define TD_CUDA_TRIANGULAR_STAGING_CUH

#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/triangular/row.cuh"

// A lane's column. Of its `rows`, those from `diagonal` on are in the lower triangle.
template <typename T>
struct column_place {
    T *top;
    int stride;
    int rows;
    int diagonal;
};

template <typename T, int STRIDE>
__device__ inline void start_reading(T (*rows)[STRIDE], int column, column_place<const T> from)
{
#pragma unroll 4
    for (int row = 0; row < from.rows; row++, from.top += from.stride) {
        if (row >= from.diagonal) {
            __pipeline_memcpy_async(&rows[row][column], from.top, sizeof(T));
        }
    }
}

__device__ inline void finish_reading()
{
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
}

// `entries` is the column as a row in shared memory. A factor that failed is all NaN.
template <typename T>
__device__ inline void write_column(column_place<T> to, const T *entries, bool failed)
{
    constexpr int SIZE = packet_of<T>::SIZE;

#pragma unroll 2
    for (int first = 0; first < to.rows; first += SIZE) {
        for_entries<SIZE>(&entries[first], 0, [&](int i, T entry) {
            const T value = first + i < to.diagonal ? 0 : failed ? T(NAN) : entry;

            if (first + i < to.rows) {
                *to.top = value;
            }
            to.top += to.stride;
        });
    }
}

#endif
