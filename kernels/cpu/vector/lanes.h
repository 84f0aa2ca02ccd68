// Loads and stores of one vector. The file of an instruction set first defines:
//
//   TARGET             the attribute that enables its instructions
//   LANES, vec, ints   the vector of floats, and that of 32-bit integers
//   BLOCK_ROWS         how many rows of dot products, of 4 features each, it has registers for
//   TILE_ROWS          how many rows of sums, of 2 vectors each, it has registers for
//   QUANTIZED_ROWS     how many rows of sums, of 16 features each, beside the unpacking of codes
//   add_pair_products  takes each lane as two 16-bit integers, and adds their two products to a sum
//   multiply_add, load_f16, load_bf16, store_f16, sum_lanes, transpose, is_supported
#ifndef TD_CPU_VECTOR_LANES_H
#define TD_CPU_VECTOR_LANES_H

#include "kernels/cpu/vector.h"

#define INLINE TARGET __attribute__((always_inline)) static inline
#define UNROLL _Pragma("GCC unroll 32")

// Calls `function` with the dtype as a constant, so that each gets a loop of its own.
#define FOR_DTYPE(dtype, function, ...)                                                            \
    ((dtype) == TD_F16    ? function(TD_F16, __VA_ARGS__)                                          \
     : (dtype) == TD_BF16 ? function(TD_BF16, __VA_ARGS__)                                         \
                          : function(TD_F32, __VA_ARGS__))

INLINE vec splat(float value)
{
    return value - (vec){0};
}

INLINE size_t size_of(td_dtype dtype)
{
    return dtype == TD_F32 ? 4 : 2;
}

INLINE vec load(td_dtype dtype, const void *base, size_t index)
{
    const char *at = (const char *)base + index * size_of(dtype);
    vec value;

    if (dtype != TD_F32) {
        return dtype == TD_F16 ? load_f16(at) : load_bf16(at);
    }
    memcpy(&value, at, sizeof value);
    return value;
}

INLINE void store(float *out, vec value)
{
    memcpy(out, &value, sizeof value);
}

#endif
