// Panels of a span's rows in shared memory, and products with them.
//
// Built for sm_90a, the four warps of a group multiply together, straight from shared memory.
// Otherwise each warp loads fragments of its own. Either way a warp has sixteen rows of the result,
// in the layout of lane_place.
#ifndef TD_CUDA_FLASH_STAGE_CUH
#define TD_CUDA_FLASH_STAGE_CUH

#include "kernels/cuda/common/wgmma.cuh"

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

// A lane's part of sixteen rows of 64 columns: as sums, and as the left operand of a product.
using flash_sums = float[8][4];
using flash_operand = uint4[4];

// Afterwards the products see all that the block has copied, but for its LATER last groups. Warps
// may come here by different ways.
template <int LATER = 0>
__device__ inline void wait_for_stage()
{
    wait_for_copies<LATER>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    asm volatile("barrier.sync 0;" ::: "memory");
}

// Products lie between begin_products and end_products, and nothing else there may touch their
// registers. multiply_panel gives sums = left * panel, plus the old sums if `adds`.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Rows whose warps must all take part in a product, or none.
constexpr int FLASH_JOINT_ROWS = 64;

__device__ inline void begin_products()
{
    wgmma::begin();
}

__device__ inline void end_products()
{
    wgmma::commit();
    wgmma::wait();
}

template <bool TRANSPOSED, typename T>
__device__ inline void multiply_panel(flash_sums &sums, const flash_operand &left,
                                      flash_panel<T> &panel, bool adds)
{
    const uint64_t rows = wgmma::describe(&panel);

#pragma unroll
    for (int k = 0; k < 4; k++) {
        wgmma::multiply<T, 64, !TRANSPOSED>(sums, left[k], rows + k * (TRANSPOSED ? 2 : 128),
                                            adds || k > 0);
    }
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
