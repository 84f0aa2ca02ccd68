// Moves a row between a thread's registers and shared memory, 16 bytes at a time.
#ifndef TD_CUDA_TRIANGULAR_ROW_CUH
#define TD_CUDA_TRIANGULAR_ROW_CUH

#include "kernels/cuda/common/warp.cuh"

template <typename T>
struct alignas(16) packet_of {
    static constexpr int SIZE = 16 / sizeof(T);

    T at[SIZE];
};

// The stride in shared memory at which lanes can each read a row by packets, with no conflict.
template <typename T, int COLUMNS>
constexpr int PADDED = COLUMNS + packet_of<T>::SIZE;

// Calls `visit(c, row[c])` for each c from `first` to COUNT. It reads by packets.
template <int COUNT, typename T, typename Visit>
__device__ inline void for_entries(const T *row, int first, Visit visit)
{
    constexpr int SIZE = packet_of<T>::SIZE;

#pragma unroll
    for (int start = 0; start < COUNT; start += SIZE) {
        if (start + SIZE > first) {
            const packet_of<T> packet = *(const packet_of<T> *)&row[start];

#pragma unroll
            for (int i = 0; i < SIZE; i++) {
                if (start + i >= first) {
                    visit(start + i, packet.at[i]);
                }
            }
        }
    }
}

template <typename T, int COUNT>
__device__ inline void read_row(T (&values)[COUNT], const T *row)
{
    for_entries<COUNT>(row, 0, [&](int c, T value) { values[c] = value; });
}

template <typename T, int COUNT>
__device__ inline void write_row(T *row, const T (&values)[COUNT])
{
    constexpr int SIZE = packet_of<T>::SIZE;

#pragma unroll
    for (int start = 0; start < COUNT; start += SIZE) {
        packet_of<T> packet;

#pragma unroll
        for (int i = 0; i < SIZE; i++) {
            packet.at[i] = values[start + i];
        }
        *(packet_of<T> *)&row[start] = packet;
    }
}

#endif
