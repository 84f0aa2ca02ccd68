// Reads and writes for kernels whose threads each take N neighbouring elements of the output.
#ifndef TD_CUDA_OPS_PACKETS_CUH
#define TD_CUDA_OPS_PACKETS_CUH

#include "kernels/cuda/ops/elements.cuh"

// 16 bytes, but no more elements than registers hold with ease once they are widened.
template <typename T>
constexpr int packet_length = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

// The N elements from `first` on, or as many of them as lie below `count`.
template <int N, typename T>
__device__ inline packet<T, N> load_packet(const T *elements, int64_t first, int64_t count)
{
    packet<T, N> loaded = {};

    if (first + N <= count) {
        return *reinterpret_cast<const packet<T, N> *>(elements + first);
    }
#pragma unroll
    for (int i = 0; i < N - 1; i++) {
        if (first + i < count) {
            loaded.values[i] = elements[first + i];
        }
    }
    return loaded;
}

template <int N, typename T, typename Value>
__device__ inline void store_packet(T *elements, int64_t first, int64_t count,
                                    const Value (&values)[N])
{
    packet<T, N> stored;

#pragma unroll
    for (int i = 0; i < N; i++) {
        stored.values[i] = convert<T>(values[i]);
    }
    if (first + N <= count) {
        *reinterpret_cast<packet<T, N> *>(elements + first) = stored;
        return;
    }
#pragma unroll
    for (int i = 0; i < N - 1; i++) {
        if (first + i < count) {
            elements[first + i] = stored.values[i];
        }
    }
}

// Blocks of OP_THREADS for a kernel that does not loop. No device holds a tensor that needs more
// than a grid may have.
inline unsigned blocks_to_cover(int64_t count, int per_thread)
{
    return (unsigned)TD_DIVIDE_UP(count, int64_t(OP_THREADS) * per_thread);
}

// Writes the elements of a tensor that is not empty to `out`, as `to`.
void launch_cast(const td_cuda_lane *lane, void *out, td_dtype to, const td_tensor *in);

#endif
