// Products of panels, with f32's accuracy on the f16 tensor cores.
//
// The product of two tails is below f32's rounding, so three products make one. Heads alone have
// the precision of TF32. Tensor cores round their sums towards zero, which over a long sum is a
// bias. So they sum only one panel, smallest terms first, and ordinary additions do the rest.
#ifndef TD_CUDA_TRIANGULAR_PRODUCT_CUH
#define TD_CUDA_TRIANGULAR_PRODUCT_CUH

#include "kernels/cuda/common/wgmma.cuh"
#include "kernels/cuda/triangular/panel.cuh"

constexpr int WARP_ROWS = 16;

// A warp's rows of some columns' sums. See lane_place.
template <int COLUMNS>
using fragments = float[COLUMNS / 8][4];

// A warp's rows of a panel, in registers.
struct left_side {
    uint4 halves[panel::HALVES][PANEL / 16];

    __device__ void load(panel &from, int warp)
    {
        const int lane = threadIdx.x % WARP;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            halves[i / 2][i % 2] = load_fragments(
                &from.packet(i / 2, warp * WARP_ROWS + lane % 16, i % 2 * 2 + lane / 16));
        }
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A whole tile at once keeps the tensor cores busier.
constexpr int WIDEST_PRODUCT = TILE;

// c = a * b^T + (FIRST ? 0 : c), for COLUMNS rows of b from `row`, by four warps in the background.
template <int COLUMNS, bool FIRST>
__device__ __forceinline__ void multiply(fragments<COLUMNS> &c, const uint4 (&a)[2], panel &b,
                                         int which, int row)
{
    // The start, 512 bytes from one eight rows to the next, and the 64-byte swizzle.
    const uint32_t start = (shared_address(&b) & 0x3FFFF) / 16;
    const uint64_t rows =
        (start + (which * TILE + row) * panel::PACKETS + (1 << 16)) | 32ull << 32 | 2ull << 62;

    if constexpr (FIRST) {
        wgmma::begin();
    }
    wgmma::multiply<half, COLUMNS>(c, a[0], rows, !FIRST);
    wgmma::multiply<half, COLUMNS>(c, a[1], rows + 2, true);
}

// Waits for the products, and keeps the compiler from reading their sums any sooner.
template <int COLUMNS>
__device__ __forceinline__ void settle(fragments<COLUMNS> &c)
{
    wgmma::commit();
    wgmma::wait();
    pin(c);
}

#else

constexpr int WIDEST_PRODUCT = PANEL;

template <int COLUMNS, bool FIRST>
__device__ __forceinline__ void multiply(fragments<COLUMNS> &c, const uint4 (&a)[2], panel &b,
                                         int which, int row)
{
    const int lane = threadIdx.x % WARP;

#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
        const uint4 operand = load_fragments(&b.packet(which, row + 8 * j + lane % 8, lane / 8));

        if constexpr (FIRST) {
            c[j][0] = c[j][1] = c[j][2] = c[j][3] = 0;
        }
        multiply_tile<half>(c[j], a[0], operand.x, operand.y);
        multiply_tile<half>(c[j], a[1], operand.z, operand.w);
    }
}

template <int COLUMNS>
__device__ __forceinline__ void settle(fragments<COLUMNS> &)
{
}

#endif

// Subtracts left * right^T from the tile's columns from `first` to `end`, which are constants,
// COLUMNS at a time. `right` is aligned to 512 bytes.
template <int COLUMNS, bool HEADS_ONLY>
__device__ inline void subtract_product(fragments<TILE> &tile, int first, int end,
                                        const left_side &left, panel &right)
{
#pragma unroll
    for (int column = first; column < end; column += COLUMNS) {
        fragments<COLUMNS> c;

        if constexpr (!HEADS_ONLY) {
            multiply<COLUMNS, true>(c, left.halves[panel::TAILS], right, panel::HEADS, column);
            multiply<COLUMNS, false>(c, left.halves[panel::HEADS], right, panel::TAILS, column);
        }
        multiply<COLUMNS, HEADS_ONLY>(c, left.halves[panel::HEADS], right, panel::HEADS, column);
        settle<COLUMNS>(c);
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            tile[column / 8 + i / 4][i % 4] -= c[i / 4][i % 4];
        }
    }
}

#endif
