// A small product of any rows with any features. It uses the wide product's instruction in the wide
// product's order, so a logit that it makes again has the same bits.
//
// A block is one warpgroup with one stage, and the blocks of a multiprocessor hide each other's
// loads.
#ifndef TD_CUDA_GATHERED_CUH
#define TD_CUDA_GATHERED_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/products/codes.cuh"

namespace gathered
{

constexpr int ROWS = 64;
constexpr int THREADS = 4 * WARP;

// The lane has this row of the sums, and the eighth after it. See lane_place.
__device__ inline int own_row()
{
    return threadIdx.x / WARP * 16 + lane_place().line;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int PIECES = hopper::DEPTH / 8; // of 16 bytes, in a line
constexpr int LINES = THREADS / PIECES;   // that the block copies at once

// `row_at` and `feature_at` map the sums' rows and columns to rows of x and of the matrix.
template <typename T, int FRAGMENTS, typename RowAt, typename FeatureAt>
__device__ void multiply(float (&sums)[FRAGMENTS][4], const T *x, td_weight matrix, RowAt row_at,
                         FeatureAt feature_at)
{
    constexpr int FEATURES = 8 * FRAGMENTS;
    __shared__ char unaligned[(ROWS + FEATURES) * PIECES * sizeof(uint4) + hopper::BOX_ALIGNMENT];
    uint4 *const staged_x = (uint4 *)hopper::align_for_boxes(unaligned);
    uint4 *const staged_matrix = staged_x + ROWS * PIECES;
    const int line = threadIdx.x / PIECES;
    const int piece = threadIdx.x % PIECES;
    const int swizzled = line * PIECES + (piece ^ line % 8);
    int rows[ROWS / LINES];
    int features[FEATURES / LINES];

#pragma unroll
    for (int i = 0; i < ROWS / LINES; i++) {
        rows[i] = row_at(line + i * LINES);
    }
#pragma unroll
    for (int i = 0; i < FEATURES / LINES; i++) {
        features[i] = feature_at(line + i * LINES);
    }
    for (int first = 0; first < matrix.columns; first += hopper::DEPTH) {
        const int column = first + 8 * piece;
        const auto copy = [&](uint4 *to, const void *from, const auto &lines) {
#pragma unroll
            for (int i = 0; i < sizeof lines / sizeof *lines; i++) {
                start_copy(&to[swizzled + i * THREADS],
                           (const T *)from + (size_t)lines[i] * matrix.columns + column);
            }
        };

        copy(staged_x, x, rows);
        if (matrix.format == TD_PLAIN) {
            copy(staged_matrix, matrix.data, features);
        } else {
            with_format(matrix.format, [&](auto format) {
                const size_t tile_bytes = td_tile_bytes(format.value, matrix.columns);

#pragma unroll
                for (int i = 0; i < FEATURES / LINES; i++) {
                    float values[8];

                    widen_eight<format.value>(
                        values,
                        load_eight<format.value>((char *)matrix.data +
                                                     features[i] / TD_TILE_FEATURES * tile_bytes,
                                                 features[i] % TD_TILE_FEATURES, column));
                    staged_matrix[swizzled + i * THREADS] = pack_eight<T>(values);
                }
            });
        }
        wait_for_copies();
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        wgmma::begin();
#pragma unroll
        for (int k = 0; k < hopper::DEPTH / 16; k++) {
            wgmma::multiply<T, FEATURES>(sums, wgmma::describe(staged_x) + 2 * k,
                                         wgmma::describe(staged_matrix) + 2 * k,
                                         first > 0 || k > 0);
        }
        wgmma::commit();
        wgmma::wait();
        pin(sums);
        __syncthreads();
    }
}
#endif

} // namespace gathered

#endif
