// The inner loops for AVX-512.
#include "kernels/cpu/vector.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw")))
#define LANES 16
#define BLOCK_ROWS 4
#define TILE_ROWS 8
#define QUANTIZED_ROWS 8

typedef __m512 vec;
typedef int32_t ints __attribute__((vector_size(sizeof(vec))));

static bool is_supported(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

TARGET static inline vec multiply_add(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

TARGET static inline ints add_pair_products(ints a, ints b, ints sum)
{
    sum += (ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
    __asm__("" : "+v"(sum)); // or the compiler puts off the additions, and spills the products
    return sum;
}

TARGET static inline vec load_f16(const void *in)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(in));
}

TARGET static inline vec load_bf16(const void *in)
{
    return _mm512_castsi512_ps(
        _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(in)), 16));
}

TARGET static inline void store_f16(void *out, vec value)
{
    _mm256_storeu_si256(out, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TARGET static inline float sum_lanes(vec value)
{
    return _mm512_reduce_add_ps(value);
}

// Each round interleaves the first half of the rows with the second.
TARGET __attribute__((always_inline)) static inline void transpose(vec rows[LANES])
{
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2));

#pragma GCC unroll 4
    for (int round = 0; round < 4; round++) {
        vec mixed[LANES];

#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            mixed[i] =
                _mm512_permutex2var_ps(rows[i / 2], i % 2 ? high : low, rows[i / 2 + LANES / 2]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) {
            rows[i] = mixed[i];
        }
    }
}

#include "kernels/cpu/vector/loops.h"

const td_vector_kernels td_avx512_kernels = VECTOR_KERNELS("avx512");
#endif
