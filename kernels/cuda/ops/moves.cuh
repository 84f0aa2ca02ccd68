// Moves of 16 aligned bytes, and what each asks of the caches.
//
// If one byte of such a packet is in a tensor, all are in mapped memory. So a kernel may read a
// whole packet at a tensor's ragged end.
#ifndef TD_CUDA_OPS_MOVES_CUH
#define TD_CUDA_OPS_MOVES_CUH

#include "kernels/cuda/launch.cuh"

__device__ inline uint4 load_once(const void *global)
{
    uint4 bits;

    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(global));
    return bits;
}

// L1 keeps this in preference to what load_once reads.
__device__ inline uint4 load_often(const void *global)
{
    uint4 bits;

    asm volatile("ld.global.L1::evict_last.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(global));
    return bits;
}

__device__ inline void store_bits(void *global, uint4 bits)
{
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(bits.x), "r"(bits.y),
                 "r"(bits.z), "r"(bits.w));
}

#endif
