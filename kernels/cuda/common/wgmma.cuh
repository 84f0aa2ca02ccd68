// Hopper's warpgroup product. Four warps multiply 64 rows together, in the background.
//
// Products lie between `begin` and `commit`. Until a `wait` has seen them end, nothing else may
// touch their registers.
#ifndef TD_CUDA_WGMMA_CUH
#define TD_CUDA_WGMMA_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/warp.cuh"

// Each keeps the compiler from moving a use of the registers across this point.
template <int FRAGMENTS>
__device__ __forceinline__ void pin(float (&sums)[FRAGMENTS][4])
{
#pragma unroll
    for (int j = 0; j < FRAGMENTS; j++) {
        asm volatile("" : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3]));
    }
}

template <int FRAGMENTS>
__device__ __forceinline__ void pin(uint4 (&operand)[FRAGMENTS])
{
#pragma unroll
    for (uint4 &four : operand) {
        asm volatile("" : "+r"(four.x), "+r"(four.y), "+r"(four.z), "+r"(four.w));
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace wgmma
{

// A descriptor of rows of 128 bytes in shared memory: their start, 1,024 bytes from one eight rows
// to the next, and the 128-byte swizzle. Adding 1 moves it on by 16 bytes.
__device__ inline uint64_t describe(const void *rows)
{
    return (shared_address(rows) & 0x3FFFF) >> 4 | 64ull << 16 | 64ull << 32 | 1ull << 62;
}

__device__ inline void begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// For all that was committed, but for the LATER last groups.
template <int LATER = 0>
__device__ inline void wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LATER) : "memory");
}

// An instruction names each of its sums, and then the operands that follow them.
#define TD_TEN(n)                                                                                  \
    ", %" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n       \
    "8, %" #n "9"
#define TD_TEXT_24 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11"
#define TD_TEXT_32 TD_TEXT_24 ", %12, %13, %14, %15"
#define TD_TEXT_48 TD_TEXT_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define TD_TEXT_64 TD_TEXT_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define TD_TEXT_72 TD_TEXT_64 ", %32, %33, %34, %35"
#define TD_TEXT_96 TD_TEXT_72 ", %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define TD_TEXT_128 TD_TEXT_96 ", %48, %49" TD_TEN(5) ", %60, %61, %62, %63"
#define TD_TEXT_192                                                                                \
    TD_TEXT_128 ", %64, %65, %66, %67, %68, %69" TD_TEN(7)                                         \
        TD_TEN(8) ", %90, %91, %92, %93, %94, %95"
#define TD_TEXT_256                                                                                \
    TD_TEXT_192 ", %96, %97, %98, %99" TD_TEN(10)                                                  \
        TD_TEN(11) ", %120, %121, %122, %123, %124, %125, %126, %127"

#define TD_ONE(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define TD_FOUR(j) TD_ONE(j), TD_ONE(j + 1), TD_ONE(j + 2), TD_ONE(j + 3)
#define TD_SUMS_24 TD_ONE(0), TD_ONE(1), TD_ONE(2)
#define TD_SUMS_32 TD_FOUR(0)
#define TD_SUMS_48 TD_SUMS_32, TD_ONE(4), TD_ONE(5)
#define TD_SUMS_64 TD_SUMS_32, TD_FOUR(4)
#define TD_SUMS_72 TD_SUMS_64, TD_ONE(8)
#define TD_SUMS_96 TD_SUMS_64, TD_FOUR(8)
#define TD_SUMS_128 TD_SUMS_96, TD_FOUR(12)
#define TD_SUMS_192 TD_SUMS_128, TD_FOUR(16), TD_FOUR(20)
#define TD_SUMS_256 TD_SUMS_192, TD_FOUR(24), TD_FOUR(28)

#define TD_ISSUE(type, n, keep_at, operands, ...)                                                  \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #keep_at ", 0;"                          \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" TD_TEXT_##n  \
                 "}, " operands "; }"                                                              \
                 : TD_SUMS_##n                                                                     \
                 : "r"(int(keep)), "l"(b), "n"(int(B_BY_DEPTH)), __VA_ARGS__)
#define TD_TYPED(type, n, k, b, t, a0, a1, a2, a3)                                                 \
    if constexpr (std::is_same_v<A, uint4>) {                                                      \
        TD_ISSUE(type, n, k,                                                                       \
                 "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", keep, 1, 1, %" #t, "r"(a.x),  \
                 "r"(a.y), "r"(a.z), "r"(a.w));                                                    \
    } else {                                                                                       \
        TD_ISSUE(type, n, k, "%" #a0 ", %" #b ", keep, 1, 1, 0, %" #t, "l"(a));                    \
    }
#define TD_SHAPE(n, ...)                                                                           \
    if constexpr (N == n && std::is_same_v<T, half>) {                                             \
        TD_TYPED("f16", n, __VA_ARGS__)                                                            \
    } else if constexpr (N == n) {                                                                 \
        TD_TYPED("bf16", n, __VA_ARGS__)                                                           \
    } else

// c[64, N] = a[64, 16] * b[N, 16]^T + (keep ? c : 0). `c` is N / 8 fragments, as in lane_place. `a`
// is a fragment or a descriptor, and `b` is a descriptor, of [16, N] if B_BY_DEPTH.
template <typename T, int N, bool B_BY_DEPTH = false, typename A>
__device__ __forceinline__ void multiply(float (*c)[4], A a, uint64_t b, bool keep)
{
    TD_SHAPE(24, 12, 13, 14, 15, 16, 17, 18)
    TD_SHAPE(32, 16, 17, 18, 19, 20, 21, 22)
    TD_SHAPE(48, 24, 25, 26, 27, 28, 29, 30)
    TD_SHAPE(64, 32, 33, 34, 35, 36, 37, 38)
    TD_SHAPE(72, 36, 37, 38, 39, 40, 41, 42)
    TD_SHAPE(96, 48, 49, 50, 51, 52, 53, 54)
    TD_SHAPE(128, 64, 65, 66, 67, 68, 69, 70)
    TD_SHAPE(192, 96, 97, 98, 99, 100, 101, 102)
    TD_SHAPE(256, 128, 129, 130, 131, 132, 133, 134)
    { // in two halves, each of which is listed
        static_assert(N % 16 == 0 && !B_BY_DEPTH, "no instruction of this width is listed");
        multiply<T, N / 2>(c, a, b, keep);
        multiply<T, N / 2>(c + N / 16, a, b + N / 2 * 8, keep);
    }
}

} // namespace wgmma

#endif

#endif
