// A stage of keys and values in shared memory, and flash attention's two products with it.
#ifndef TD_CUDA_FLASH_PRODUCTS_CUH
#define TD_CUDA_FLASH_PRODUCTS_CUH

#include "kernels/cuda/common/flash_stage.cuh"

template <typename T, int SIZE>
using flash_span = flash_panel<T>[SIZE / 64];

// What one turn multiplies: a span's keys, and the values of the span before it.
template <typename T, int SIZE>
struct flash_stage {
    flash_span<T, SIZE> keys;
    flash_span<T, SIZE> values;
};

// score_keys starts scores = query * keys^T, and mix_values starts mixed = shares * values, plus
// the old sums if `adds`. They follow begin_products. await_products waits for all but the LATER
// last ones.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int LATER>
__device__ inline void await_products()
{
    wgmma::wait<LATER>();
}

template <int SIZE, typename T>
__device__ inline void score_keys(flash_sums &scores, const uint4 *query, flash_panel<T> *keys)
{
    const uint64_t rows = wgmma::describe(keys);

#pragma unroll
    for (int k = 0; k < SIZE / 16; k++) {
        wgmma::multiply<T, FLASH_SPAN>(scores, query[k],
                                       rows + k / 4 * sizeof *keys / 16 + k % 4 * 2, k > 0);
    }
    wgmma::commit();
}

template <int SIZE, typename T>
__device__ inline void mix_values(float (*mixed)[4], const flash_operand &shares,
                                  flash_panel<T> *values, bool adds = true)
{
    // Bits 16 and up of a descriptor say how far apart its panels are, and hold 1,024 bytes.
    const uint64_t rows = wgmma::describe(values) + ((sizeof *values - 1024) / 16 << 16);

#pragma unroll
    for (int k = 0; k < FLASH_SPAN / 16; k++) {
        wgmma::multiply<T, SIZE, true>(mixed, shares[k], rows + k * 128, adds || k > 0);
    }
    wgmma::commit();
}

#else

template <int LATER>
__device__ inline void await_products()
{
}

template <int SIZE, typename T>
__device__ inline void score_keys(flash_sums &scores, const uint4 *query, flash_panel<T> *keys)
{
#pragma unroll
    for (int p = 0; p < SIZE / 64; p++) {
        multiply_panel<true>(scores, *(const flash_operand *)&query[4 * p], keys[p], p > 0);
    }
}

template <int SIZE, typename T>
__device__ inline void mix_values(float (*mixed)[4], const flash_operand &shares,
                                  flash_panel<T> *values, bool adds = true)
{
#pragma unroll
    for (int p = 0; p < SIZE / 64; p++) {
        multiply_panel<false>(*(flash_sums *)&mixed[8 * p], shares, values[p], adds);
    }
}

#endif

#endif
