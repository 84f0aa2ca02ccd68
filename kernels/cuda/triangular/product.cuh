// Products of panels, with f32's accuracy on the f16 tensor cores.
//
// The product of two tails is below f32's rounding, so three products make one. Heads alone have
// the precision of TF32. Tensor cores round their sums towards zero, which over a long sum is a
// bias. So they sum only one panel, smallest terms first, and ordinary additions do the rest.
#ifndef TD_CUDA_TRIANGULAR_PRODUCT_CUH
#define TD_CUDA_TRIANGULAR_PRODUCT_CUH

#include "kernels/cuda/triangular/panel.cuh"

constexpr int WARP_ROWS = 16;

// A warp's rows of some columns' sums. See lane_place.
template <int COLUMNS>
using fragments = float[COLUMNS / 8][4];

__device__ inline uint4 load_operand(const uint4 &packet)
{
    uint4 operand;

    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(operand.x), "=r"(operand.y), "=r"(operand.z), "=r"(operand.w)
                 : "r"(shared_address(&packet))
                 : "memory");
    return operand;
}

// A warp's rows of a panel, in registers.
struct left_side {
    uint4 halves[panel::HALVES][PANEL / 16];

    __device__ void load(panel &from, int warp)
    {
        const int lane = threadIdx.x % WARP;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            halves[i / 2][i % 2] = load_operand(
                from.packet(i / 2, warp * WARP_ROWS + lane % 16, i % 2 * 2 + lane / 16));
        }
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define TD_ONE(as, j) as(c[j][0]), as(c[j][1]), as(c[j][2]), as(c[j][3])
#define TD_FOUR(as, j) TD_ONE(as, j), TD_ONE(as, j + 1), TD_ONE(as, j + 2), TD_ONE(as, j + 3)
#define TD_PANEL(as) TD_FOUR(as, 0)
#define TD_TILE(as) TD_FOUR(as, 0), TD_FOUR(as, 4), TD_FOUR(as, 8), TD_FOUR(as, 12)
#define TD_TEN(n)                                                                                  \
    "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n         \
    "8, %" #n "9, "
#define TD_FIFTY TD_TEN(1) TD_TEN(2) TD_TEN(3) TD_TEN(4) TD_TEN(5)
#define TD_PANEL_TEXT "{" TD_TEN() "%10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, "
#define TD_TILE_TEXT "{" TD_TEN() TD_FIFTY "%60, %61, %62, %63}, {%64, %65, %66, %67}, %68, "
#define TD_ISSUE(shape, text, sums, keep, a, b)                                                    \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32.f16.f16 " text #keep ", 1, 1, 0;"     \
                 : sums                                                                            \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))
#define TD_WGMMA(as, keep, a, b)                                                                   \
    if constexpr (COLUMNS == PANEL) {                                                              \
        TD_ISSUE("m64n32k16", TD_PANEL_TEXT, TD_PANEL(as), keep, a, b);                            \
    } else {                                                                                       \
        TD_ISSUE("m64n128k16", TD_TILE_TEXT, TD_TILE(as), keep, a, b);                             \
    }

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
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        TD_WGMMA("=f", 0, a[0], rows)
    } else {
        TD_WGMMA("+f", 1, a[0], rows)
    }
    TD_WGMMA("+f", 1, a[1], rows + 2)
}

// Waits for the products, and keeps the compiler from reading their sums any sooner.
template <int COLUMNS>
__device__ __forceinline__ void settle(fragments<COLUMNS> &c)
{
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
        asm volatile("" : TD_ONE("+f", j));
    }
}

#undef TD_WGMMA
#undef TD_ISSUE
#undef TD_TILE_TEXT
#undef TD_PANEL_TEXT
#undef TD_FIFTY
#undef TD_TEN
#undef TD_TILE
#undef TD_PANEL
#undef TD_FOUR
#undef TD_ONE

#else

constexpr int WIDEST_PRODUCT = PANEL;

template <int COLUMNS, bool FIRST>
__device__ __forceinline__ void multiply(fragments<COLUMNS> &c, const uint4 (&a)[2], panel &b,
                                         int which, int row)
{
    const int lane = threadIdx.x % WARP;

#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
        const uint4 operand = load_operand(b.packet(which, row + 8 * j + lane % 8, lane / 8));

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
