// Moves of 16 aligned bytes, and what each asks of the caches.
//
// If one byte of such a packet is in a tensor, all are in mapped memory. So a kernel may read a
// whole packet at a tensor's ragged end.
#ifndef TD_CUDA_MOVES_CUH
#define TD_CUDA_MOVES_CUH

#include "kernels/cuda/common/launch.cuh"

__device__ inline uint32_t shared_address(const void *pointer)
{
    return uint32_t(__cvta_generic_to_shared(pointer));
}

template <typename Value = uint4>
__device__ inline Value load_shared(uint32_t address)
{
    return *(const Value *)__cvta_shared_to_generic(address);
}

#if __CUDA_ARCH__ >= 900
// The same place in the shared memory of another block of the cluster.
__device__ inline uint32_t address_in(int block, const void *shared)
{
    uint32_t address;

    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(shared)), "r"(block));
    return address;
}
#endif

// The compiler leaves this where it stands.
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

// This stays ahead of the wait for the previous kernel. The assembler would sink a read-only load.
__device__ inline uint4 load_weights(const void *address)
{
    uint4 value;

    asm volatile("ld.global.cg.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(address));
    return value;
}

// A policy for what is read once and is far larger than L2, which would otherwise lose what the
// other kernels keep there.
__device__ inline uint64_t evict_first()
{
    uint64_t policy;

    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

__device__ inline void load_with_policy(uint4 &bits, const void *global, uint64_t policy)
{
    asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(global), "l"(policy));
}

__device__ inline void prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Asks L2 for a run of whole packets. Before sm_90 it does nothing.
__device__ inline void prefetch_run([[maybe_unused]] const void *start, [[maybe_unused]] int bytes)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

// Left to itself, the compiler may split a store of 16 bytes that it saw put together.
__device__ inline void store_bits(void *global, uint4 bits)
{
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(bits.x), "r"(bits.y),
                 "r"(bits.z), "r"(bits.w));
}

#endif
