// What a warp does together: reductions, and tensor-core products.
#ifndef TD_CUDA_WARP_CUH
#define TD_CUDA_WARP_CUH

#include <type_traits>

#include "kernels/cuda/common/moves.cuh"

// The shuffle tells the compiler that all lanes agree, so branches on it need no reconvergence.
__device__ inline int warp_number()
{
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

// These combine the lanes whose numbers differ in the bits from `low` up to `high`.
__device__ inline float warp_sum(float value, int low = 1, int high = WARP)
{
#pragma unroll
    for (int bit = low; bit < high; bit *= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, bit);
    }
    return value;
}

__device__ inline float warp_max(float value, int low = 1, int high = WARP)
{
#pragma unroll
    for (int bit = low; bit < high; bit *= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, bit));
    }
    return value;
}

__device__ inline float power_of_two(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <typename T>
__device__ inline uint32_t pack(float low, float high)
{
    uint32_t pair;

    if constexpr (std::is_same_v<T, half>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
}

template <typename T>
__device__ inline float2 unpack(uint32_t pair)
{
    if constexpr (std::is_same_v<T, half>) {
        return __half22float2(*reinterpret_cast<const half2 *>(&pair));
    } else {
        return make_float2(__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000));
    }
}

// These let the same code take one value, or two or four in a row.
template <typename Function>
__device__ inline float each(float x, Function function)
{
    return function(x);
}

template <typename Function>
__device__ inline float2 each(float2 x, Function function)
{
    return make_float2(function(x.x), function(x.y));
}

template <typename Function>
__device__ inline float4 each(float4 x, Function function)
{
    return make_float4(function(x.x), function(x.y), function(x.z), function(x.w));
}

__device__ inline float2 operator+(float2 a, float2 b)
{
    return make_float2(a.x + b.x, a.y + b.y);
}

__device__ inline float4 operator+(float4 a, float4 b)
{
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

template <typename T, typename Value>
__device__ inline void store_as(T *out, Value values)
{
    if constexpr (std::is_same_v<T, float>) {
        *reinterpret_cast<Value *>(out) = values;
    } else if constexpr (std::is_same_v<Value, float>) {
        *out = T(values);
    } else if constexpr (std::is_same_v<Value, float2>) {
        *reinterpret_cast<uint32_t *>(out) = pack<T>(values.x, values.y);
    } else {
        *reinterpret_cast<uint2 *>(out) =
            make_uint2(pack<T>(values.x, values.y), pack<T>(values.z, values.w));
    }
}

template <typename T>
__device__ inline float4 load_four(const T *from)
{
    if constexpr (std::is_same_v<T, float>) {
        return *reinterpret_cast<const float4 *>(from);
    } else {
        const uint2 pairs = *reinterpret_cast<const uint2 *>(from);
        const float2 low = unpack<T>(pairs.x);
        const float2 high = unpack<T>(pairs.y);

        return make_float4(low.x, low.y, high.x, high.y);
    }
}

// A lane's place in a tensor-core fragment. Of c[16, 8] it holds columns 2 * part and the next, in
// row `line` (c[0], c[1]) and in row line + 8 (c[2], c[3]).
struct lane_place {
    int line = threadIdx.x % WARP / 4;
    int part = threadIdx.x % 4;
};

// c[16, 8] += a[16, 16] * b[8, 16]^T
template <typename T>
__device__ inline void multiply_tile(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1)
{
#define TD_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                           \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

    if constexpr (std::is_same_v<T, half>) {
        TD_MMA("f16");
    } else {
        TD_MMA("bf16");
    }
#undef TD_MMA
}

// Each eight lanes name the rows of one of four 8 x 8 matrices.
template <bool TRANSPOSED = false>
__device__ inline uint4 load_fragments(const void *row)
{
    const uint32_t address = shared_address(row);
    uint4 out;

    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address)
                     : "memory");
    }
    return out;
}

// Of an 8 x 8 matrix, in which a lane has columns 2 * part and the next of row `line`.
__device__ inline uint32_t transpose_fragment(uint32_t pair)
{
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// A dot product may take its terms in any order that both sides share. So a lane can load its part
// of a chunk as 16 plain bytes, at column 8 * part of row `line`, with no trip through shared
// memory.
constexpr int CHUNK = 32;

// c[16, 8] += a[16, CHUNK] * b[8, CHUNK]^T, where a's rows 0 to 7 are `upper`.
template <typename T>
__device__ inline void multiply_chunk(float (&c)[4], uint4 upper, uint4 lower, uint4 b)
{
    multiply_tile<T>(c, make_uint4(upper.x, lower.x, upper.y, lower.y), b.x, b.y);
    multiply_tile<T>(c, make_uint4(upper.z, lower.z, upper.w, lower.w), b.z, b.w);
}

#endif
