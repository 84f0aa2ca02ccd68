// A span of keys and values in shared memory, and flash attention's two products with it.
//
// Built for sm_90a, the four warps of a group multiply together, straight from shared memory.
// Otherwise each warp loads fragments of its own. Either way a warp has sixteen rows of the result,
// in the layout of lane_place.
#ifndef TD_CUDA_FLASH_STAGE_CUH
#define TD_CUDA_FLASH_STAGE_CUH

#include "kernels/cuda/warp.cuh"

constexpr int FLASH_SPAN = 64;

// A panel is 64 columns of a span. Each row's pieces of 16 bytes are permuted by the row's number,
// so that a column lies in different banks. This is the tensor cores' 128-byte swizzle.
template <typename T>
struct __align__(1024) flash_panel
{
    T rows[FLASH_SPAN][64];

    __device__ T *at(int row, int column)
    {
        return &rows[row][column ^ (row % 8 * 8)];
    }
};

template <typename T, int SIZE>
struct flash_stage {
    flash_panel<T> keys[SIZE / 64];
    flash_panel<T> values[SIZE / 64];
};

// A lane's part of sixteen rows of 64 columns: as sums, and as the left operand of a product.
using flash_sums = float[8][4];
using flash_operand = uint4[4];

// Copies 16 bytes in the background, or writes zeros.
__device__ inline void copy_or_clear(void *shared, const void *global, bool copy)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     (uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global), "r"(copy ? 16 : 0)
                 : "memory");
}

// Afterwards the products see all that the block has copied, but for its LATER last groups.
template <int LATER = 0>
__device__ inline void wait_for_stage()
{
    if constexpr (LATER == 0) {
        asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
        asm volatile("cp.async.wait_group %0;" ::"n"(LATER) : "memory");
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

// Each eight lanes name the rows of one of four 8 x 8 matrices.
template <bool TRANSPOSED>
__device__ inline uint4 load_fragments(const void *row)
{
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    uint4 out;

    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                     : "r"(address));
    }
    return out;
}

// Each keeps the compiler from moving a use of the registers across this point.
__device__ inline void pin(flash_sums &sums)
{
#pragma unroll
    for (float(&four)[4] : sums) {
        asm volatile("" : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3]));
    }
}

__device__ inline void pin(flash_operand &operand)
{
#pragma unroll
    for (uint4 &four : operand) {
        asm volatile("" : "+r"(four.x), "+r"(four.y), "+r"(four.z), "+r"(four.w));
    }
}

// Products lie between begin_products and end_products, and nothing else there may touch their
// registers. multiply_panel gives sums = left * panel, plus the old sums if `adds`.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Rows whose warps must all take part in a product, or none.
constexpr int FLASH_JOINT_ROWS = 64;

__device__ inline void begin_products()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void end_products()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

template <bool TRANSPOSED, typename T>
__device__ inline void multiply_panel(flash_sums &sums, const flash_operand &left,
                                      flash_panel<T> &panel, bool adds)
{
    // A descriptor has the swizzle, the distance between groups of eight rows, and the address, the
    // last two in units of 16 bytes.
    constexpr uint64_t LAYOUT = 1ull << 62 | 64ull << 32 | 64ull << 16;
    const uint32_t address = (uint32_t)__cvta_generic_to_shared(&panel) / 16 % (1 << 14);

#define TD_FOUR(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define TD_WGMMA(type)                                                                             \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %37, 0;"                                     \
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                       \
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, "    \
                 "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "    \
                 "{%32, %33, %34, %35}, %36, adds, 1, 1, %38;}"                                    \
                 : TD_FOUR(0), TD_FOUR(1), TD_FOUR(2), TD_FOUR(3), TD_FOUR(4), TD_FOUR(5),         \
                   TD_FOUR(6), TD_FOUR(7)                                                          \
                 : "r"(left[k].x), "r"(left[k].y), "r"(left[k].z), "r"(left[k].w),                 \
                   "l"(LAYOUT | (address + k * (TRANSPOSED ? 2 : 128))), "r"(int(adds || k > 0)),  \
                   "n"(int(!TRANSPOSED)))

#pragma unroll
    for (int k = 0; k < 4; k++) {
        if constexpr (std::is_same_v<T, half>) {
            TD_WGMMA("f16");
        } else {
            TD_WGMMA("bf16");
        }
    }
#undef TD_WGMMA
#undef TD_FOUR
}

#else

constexpr int FLASH_JOINT_ROWS = 16;

__device__ inline void begin_products()
{
}

__device__ inline void end_products()
{
}

template <bool TRANSPOSED, typename T>
__device__ inline void multiply_panel(flash_sums &sums, const flash_operand &left,
                                      flash_panel<T> &panel, bool adds)
{
    const int lane = threadIdx.x % WARP;

#pragma unroll
    for (int i = 0; i < 32 && !adds; i++) {
        sums[i / 4][i % 4] = 0;
    }
#pragma unroll
    for (int k = 0; k < 4; k++) {
#pragma unroll
        for (int n = 0; n < 8; n += 2) {
            const uint4 right = load_fragments<!TRANSPOSED>(
                TRANSPOSED ? panel.at(8 * n + lane % 8 + lane / 16 * 8, 16 * k + lane / 8 % 2 * 8)
                           : panel.at(16 * k + lane % 16, 8 * n + lane / 16 * 8));

            multiply_tile<T>(sums[n], left[k], right.x, right.y);
            multiply_tile<T>(sums[n + 1], left[k], right.z, right.w);
        }
    }
}

#endif

#endif
