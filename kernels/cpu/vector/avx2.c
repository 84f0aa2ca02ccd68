// The inner loops for AVX2.
#include "kernels/cpu/vector.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define BLOCK_ROWS 3
#define TILE_ROWS 6
#define QUANTIZED_ROWS 4

typedef __m256 vec;
typedef int32_t ints __attribute__((vector_size(sizeof(vec))));

// Every processor with AVX2 and FMA has F16C.
static bool is_supported(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

TARGET static inline vec multiply_add(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

TARGET static inline ints add_pair_products(ints a, ints b, ints sum)
{
    sum += (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sum)); // or the compiler puts off the additions, and spills the products
    return sum;
}

TARGET static inline vec load_f16(const void *in)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(in));
}

TARGET static inline vec load_bf16(const void *in)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(in)), 16));
}

TARGET static inline void store_f16(void *out, vec value)
{
    _mm_storeu_si128(out, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

TARGET static inline float sum_lanes(vec value)
{
    const __m128 four = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);

    return two[0] + two[1];
}

// Transposes each square of 4 by 4, and then swaps the two that are off the diagonal.
TARGET __attribute__((always_inline)) static inline void transpose(vec rows[LANES])
{
    vec squares[LANES];

#pragma GCC unroll 2
    for (int i = 0; i < LANES; i += 4) {
        const vec low_even = _mm256_unpacklo_ps(rows[i], rows[i + 2]);
        const vec low_odd = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
        const vec high_even = _mm256_unpackhi_ps(rows[i], rows[i + 2]);
        const vec high_odd = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);

        squares[i] = _mm256_unpacklo_ps(low_even, low_odd);
        squares[i + 1] = _mm256_unpackhi_ps(low_even, low_odd);
        squares[i + 2] = _mm256_unpacklo_ps(high_even, high_odd);
        squares[i + 3] = _mm256_unpackhi_ps(high_even, high_odd);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(squares[i], squares[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(squares[i], squares[i + 4], 0x31);
    }
}

#include "kernels/cpu/vector/loops.h"

const td_vector_kernels td_avx2_kernels = VECTOR_KERNELS("avx2");
#endif
