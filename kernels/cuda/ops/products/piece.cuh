// A warp's piece of a product, of up to 32 rows and 32 columns, from windows in shared memory.
//
// The rows of `a` run along the depth. So do those of `b` if it is TRANSPOSED. Nothing is done to
// keep the sums past a matrix's edge finite, as they are never stored.
#ifndef TD_CUDA_OPS_PRODUCTS_PIECE_CUH
#define TD_CUDA_OPS_PRODUCTS_PIECE_CUH

#include "kernels/cuda/ops/products/tiling.h"
#include "kernels/cuda/ops/products/window.cuh"

constexpr int PIECE_SIDE = TD_PIECE_SIDE;

struct piece_place {
    int row; // in the block's tile
    int column;
    int rows; // that exist from there on
    int columns;
    int part; // of the warps that take turns along the depth
    int parts;
};

// On tensor cores.
template <typename T, bool TRANSPOSED>
struct piece {
    float sums[2][4][4] = {};

    __device__ void add(const piece_place &place, const window &a, const window &b, int depth)
    {
        const int lane = threadIdx.x % WARP;
        const char *left[2];
        const char *right[2];

#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int row = place.row + min(16 * h + lane % 16, place.rows - 1);
            const int line =
                place.column + min(16 * h + lane % 8 + lane / 16 * 8, place.columns - 1);

            left[h] = a.to + row * a.form.pitch + lane / 16 * 16;
            right[h] = b.to + (TRANSPOSED ? line * b.form.pitch + lane / 8 % 2 * 16
                                          : lane % 16 * b.form.pitch +
                                                2 * (place.column + 16 * h + lane / 16 * 8));
        }
#pragma unroll 2
        for (int k = 16 * place.part; k < depth; k += 16 * place.parts) {
            const uint4 upper = load_fragments(left[0] + 2 * k);
            const uint4 lower = place.rows > 16 ? load_fragments(left[1] + 2 * k) : uint4{};

#pragma unroll
            for (int h = 0; h < 2; h++) {
                const uint4 pair =
                    load_fragments<!TRANSPOSED>(right[h] + k * (TRANSPOSED ? 2 : b.form.pitch));

                multiply_tile<T>(sums[0][2 * h], upper, pair.x, pair.y);
                multiply_tile<T>(sums[0][2 * h + 1], upper, pair.z, pair.w);
                multiply_tile<T>(sums[1][2 * h], lower, pair.x, pair.y);
                multiply_tile<T>(sums[1][2 * h + 1], lower, pair.z, pair.w);
            }
        }
    }

    // `to` is the piece's corner.
    __device__ void store(float *to, int pitch, int rows) const
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int n = 0; n < 4; n++) {
                const float *pair = &sums[i / 2][n][i % 2 * 2];

                if (8 * i + lane.line < rows) {
                    *(float2 *)&to[(8 * i + lane.line) * pitch + 8 * n + 2 * lane.part] =
                        make_float2(pair[0], pair[1]);
                }
            }
        }
    }
};

// In f32 a lane has four columns of every fourth row.
template <bool TRANSPOSED>
struct piece<float, TRANSPOSED> {
    float sums[8][4] = {};

    __device__ static int column_of(int j)
    {
        return TRANSPOSED ? threadIdx.x % 8 + 8 * j : threadIdx.x % 8 * 4 + j;
    }

    template <int ROWS>
    __device__ void add_rows(const piece_place &place, const window &a, const window &b, int depth)
    {
        const char *left[ROWS];
        const char *right[4];

#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const int row = min(4 * i + int(threadIdx.x % WARP / 8), place.rows - 1);

            left[i] = a.to + (place.row + row) * a.form.pitch;
        }
#pragma unroll
        for (int j = 0; j < 4; j++) {
            right[j] = b.to + (TRANSPOSED ? (place.column + min(column_of(j), place.columns - 1)) *
                                                b.form.pitch
                                          : j * b.form.pitch + 4 * (place.column + column_of(0)));
        }
#pragma unroll(ROWS > 2 ? 1 : 2)
        for (int k = 4 * place.part; k < depth; k += 4 * place.parts) {
            float4 square[4];

#pragma unroll
            for (int j = 0; j < 4; j++) {
                square[j] = *(const float4 *)(right[j] + k * (TRANSPOSED ? 4 : b.form.pitch));
            }
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                const float4 row = *(const float4 *)(left[i] + 4 * k);

#pragma unroll
                for (int at = 0; at < 16; at++) {
                    const int d = at / 4;
                    const int j = at % 4;

                    sums[i][j] =
                        fmaf((&row.x)[d], TRANSPOSED ? (&square[j].x)[d] : (&square[d].x)[j],
                             sums[i][j]);
                }
            }
        }
    }

    __device__ void add(const piece_place &place, const window &a, const window &b, int depth)
    {
        if (place.rows <= 4) {
            add_rows<1>(place, a, b, depth);
        } else if (place.rows <= 8) {
            add_rows<2>(place, a, b, depth);
        } else if (place.rows <= 16) {
            add_rows<4>(place, a, b, depth);
        } else {
            add_rows<8>(place, a, b, depth);
        }
    }

    __device__ void store(float *to, int pitch, int rows) const
    {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = 4 * i + threadIdx.x % WARP / 8;

#pragma unroll
            for (int j = 0; j < 4; j++) {
                if (row < rows) {
                    to[row * pitch + column_of(j)] = sums[i][j];
                }
            }
        }
    }
};

#endif
