// Loads, converts and stores the N neighbouring elements that a thread takes.
#ifndef TD_CUDA_OPS_ELEMENTWISE_RUNS_CUH
#define TD_CUDA_OPS_ELEMENTWISE_RUNS_CUH

#include "kernels/cuda/common/moves.cuh"
#include "kernels/cuda/ops/packets.cuh"

template <size_t BYTES>
using bits_of = std::conditional_t<
    BYTES >= 16, uint4,
    std::conditional_t<BYTES == 8, uint2,
                       std::conditional_t<BYTES == 4, uint32_t,
                                          std::conditional_t<BYTES == 2, uint16_t, uint8_t>>>>;

// As plain bits, which the compiler does not split into narrower accesses.
template <typename T, int N>
__device__ inline packet<T, N> load_whole(const T *address)
{
    const auto bits = *reinterpret_cast<const bits_of<N * sizeof(T)> *>(address);
    packet<T, N> loaded;

    static_assert(sizeof loaded == sizeof bits);
    memcpy(&loaded, &bits, sizeof bits);
    return loaded;
}

template <typename Packet>
__device__ inline void store_whole(void *address, const Packet &stored)
{
    bits_of<sizeof stored> bits[TD_DIVIDE_UP(sizeof stored, 16)];

    memcpy(bits, &stored, sizeof stored);
#pragma unroll
    for (size_t i = 0; i < sizeof bits / sizeof *bits; i++) {
        if constexpr (sizeof stored >= 16) {
            store_bits(static_cast<uint4 *>(address) + i, bits[i]);
        } else {
            *static_cast<bits_of<sizeof stored> *>(address) = bits[i];
        }
    }
}

template <typename V, int N>
struct run_of {
    V values[N];
};

template <int N, typename V>
__device__ inline run_of<V, N> repeated(V value)
{
    run_of<V, N> run;

#pragma unroll
    for (int i = 0; i < N; i++) {
        run.values[i] = value;
    }
    return run;
}

template <typename V, typename T, int N>
__device__ inline run_of<V, N> convert_all(const packet<T, N> &loaded)
{
    run_of<V, N> run;

    if constexpr (std::is_same_v<T, nv_bfloat16> && std::is_same_v<V, float> && N > 1) {
        uint32_t pairs[N / 2]; // the library takes two instructions for the upper half

        memcpy(pairs, &loaded, sizeof pairs);
#pragma unroll
        for (int i = 0; i < N; i++) {
            run.values[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xFFFF0000 : pairs[i / 2] << 16);
        }
    } else {
#pragma unroll
        for (int i = 0; i < N; i++) {
            run.values[i] = convert<V>(loaded.values[i]);
        }
    }
    return run;
}

template <int N, typename T, typename Value>
__device__ inline void store_results(T *out, int64_t first, const Value (&results)[N])
{
    if constexpr (is_half<T> && std::is_same_v<Value, float> && N > 1) {
        using pair = std::conditional_t<std::is_same_v<T, half>, half2, nv_bfloat162>;
        packet<pair, N / 2> pairs;

#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            if constexpr (std::is_same_v<T, half>) {
                pairs.values[i] = __floats2half2_rn(results[2 * i], results[2 * i + 1]);
            } else {
                pairs.values[i] = __floats2bfloat162_rn(results[2 * i], results[2 * i + 1]);
            }
        }
        store_whole(out + first, pairs);
    } else {
        packet<T, N> stored;

#pragma unroll
        for (int i = 0; i < N; i++) {
            stored.values[i] = convert<T>(results[i]);
        }
        store_whole(out + first, stored);
    }
}

template <int N, typename Value>
__device__ inline void store_results(any_elements out, int64_t first, const Value (&results)[N])
{
    out.visit([&](auto *elements) { store_results(elements, first, results); });
}

#endif
