// One warp's part of a product of a few rows: a run of chunks of the depth, for a block's features.
#ifndef TD_CUDA_WARP_PRODUCT_CUH
#define TD_CUDA_WARP_PRODUCT_CUH

#include "kernels/cuda/step/products/deferred_norm.cuh"
#include "kernels/cuda/step/products/depth_split.cuh"

enum class norming {
    NONE,
    REPEATED, // by every block, into shared memory
    DEFERRED,
};

// The floats between rows of partial sums. It keeps their stores free of bank conflicts, and leaves
// room for a deferred norm's sums.
__host__ __device__ constexpr int sum_stride(int features)
{
    return features + 4;
}

template <typename T, int FEATURES, int ROWS, int CHUNKS, norming NORM, bool TRADES>
class warp_product
{
    static constexpr int LINES = FEATURES / 8;
    static constexpr int TILES = TD_DIVIDE_UP(FEATURES, 16);
    static constexpr int ROW_TILES = ROWS / 8;
    static constexpr int STRIDE = sum_stride(FEATURES);

    // The tiles of rows that registers have room to load at once.
    static constexpr int AHEAD = TD_MIN(12 / CHUNKS, ROW_TILES);

    const lane_place lane;
    const int depth;
    float *const partial; // [ROWS, STRIDE]
    const T *lines[ROW_TILES];
    uint4 weights[CHUNKS][2 * TILES] = {};
    float sums[ROW_TILES][TILES][4] = {};

    __device__ void load_inputs(uint4 (&inputs)[CHUNKS], const T *line, int columns) const
    {
#pragma unroll
        for (int c = 0; c < CHUNKS; c++, line += CHUNK) {
            inputs[c] = c * CHUNK >= columns        ? uint4{}
                        : NORM == norming::REPEATED ? *(const uint4 *)line
                                                    : load_once(line);
        }
    }

    __device__ void hand_over(int r)
    {
        float *pair = &partial[(8 * r + 2 * lane.part) * STRIDE + lane.line];

#pragma unroll
        for (int f = 0; f < LINES; f++) {
            pair[8 * f] = sums[r][f / 2][f % 2 * 2];
            pair[8 * f + STRIDE] = sums[r][f / 2][f % 2 * 2 + 1];
        }
    }

  public:
    __device__ warp_product(int depth, float *partial) : depth(depth), partial(partial)
    {
    }

    // `matrix` begins at the block's first feature.
    __device__ void load(const T *matrix, int column)
    {
        matrix += lane.line * depth + 8 * lane.part;
#pragma unroll
        for (int c = 0; c < CHUNKS; c++, column += CHUNK) {
#pragma unroll
            for (int f = 0; f < LINES; f++) {
                weights[c][f] =
                    column < depth ? load_weights(matrix + f * 8 * depth + column) : uint4{};
            }
        }
    }

    // For a deferred norm. The warp's part of each feature's totals goes to `parts`.
    __device__ void fold(feature_totals *parts, const float4 *staged, int column)
    {
        gain_folder<T, TILES> folder;

#pragma unroll
        for (int c = 0; c < CHUNKS; c++, column += CHUNK) {
            const float *gain = (const float *)staged + min(column, depth - CHUNK);

            folder.fold(weights[c], gain, gain + depth);
        }
        folder.store(parts, FEATURES);
    }

    // It goes before a repeated norm's wait. Otherwise `multiply` calls it, while x is on its way.
    __device__ void trade_weights()
    {
#pragma unroll
        for (int i = 0; i < CHUNKS * LINES && TRADES; i++) {
            weights[i / LINES][i % LINES] = trade_columns(weights[i / LINES][i % LINES]);
        }
    }

    // Rows past the last repeat it, and their sums are never used. The prefetch only makes the
    // assembler work the address out here, and not after the wait.
    __device__ void aim(const T *x, int stride, int rows, int column)
    {
#pragma unroll
        for (int r = 0; r < ROW_TILES; r++) {
            lines[r] = x + min(8 * r + lane.line, rows - 1) * stride + column + 8 * lane.part;
            if (NORM != norming::REPEATED) {
                prefetch(lines[r]);
            }
        }
    }

    // The run has at most `columns`. Its sums go to `partial`.
    __device__ void multiply(int columns)
    {
        uint4 inputs[AHEAD][CHUNKS];

#pragma unroll
        for (int r = 0; r < AHEAD; r++) {
            load_inputs(inputs[r], lines[r], columns);
        }

        // Never so. Without a branch here, the assembler saves registers by waiting for some of
        // those loads before it starts the others.
        if (NORM != norming::REPEATED && gridDim.z > 1) {
            return;
        }
        if (NORM != norming::REPEATED) {
            trade_weights();
        }
#pragma unroll
        for (int r = 0; r < ROW_TILES; r++) {
            row_sums<T> of_rows;

#pragma unroll
            for (int c = 0; c < CHUNKS; c++) {
                const uint4 x = TRADES ? trade_columns(inputs[r % AHEAD][c]) : inputs[r % AHEAD][c];

#pragma unroll
                for (int f = 0; f < TILES; f++) {
                    multiply_chunk<T>(sums[r][f], weights[c][2 * f], weights[c][2 * f + 1], x);
                }
                if constexpr (NORM == norming::DEFERRED) {
                    of_rows.add(x);
                }
            }
            if (r + AHEAD < ROW_TILES) {
                load_inputs(inputs[r % AHEAD], lines[r + AHEAD], columns);
            }
            if constexpr (NORM == norming::DEFERRED) {
                of_rows.store(partial + 8 * r * STRIDE + FEATURES, STRIDE);
            }
            hand_over(r);
        }
    }
};

#endif
