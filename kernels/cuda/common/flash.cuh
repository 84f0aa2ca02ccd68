// Flash attention on tensor cores, for prefill, for encoders and for the attention op.
//
// A block takes some queries of one head: 64 for each group of four warps. Keys and values pass
// through shared memory a span at a time, the next while this one is used.
#ifndef TD_CUDA_FLASH_CUH
#define TD_CUDA_FLASH_CUH

#include <cfloat>

#include "kernels/cuda/common/flash_stage.cuh"

constexpr int FLASH_GROUP_ROWS = 64;
constexpr int FLASH_GROUP_THREADS = 4 * WARP;

// A block's queries. `size` is a multiple of 8, and a stage holds zeros beyond a key or a value.
template <typename T>
struct flash_queries {
    const T *query;
    T *out;
    int64_t query_stride;
    int64_t out_stride;
    int size;
    int value_size;
    int count;
    int keys;    // that the last query sees
    int reach;   // the last key that the first query may see; each later query may see one more
    int window;  // the most keys that a query sees, up to its reach; 0 is all
    float scale; // positive, and times log2(e)
};

// A warp's sixteen softmaxes in progress. A lane has parts of two: [0] of its line, and [1] of
// line + 8.
template <typename T, int SIZE>
struct flash_tile {
    static constexpr int PANELS = SIZE / 64;

    flash_operand query[PANELS];
    float best[2] = {-FLT_MAX, -FLT_MAX}; // finite, so that a query with no key makes no NaN
    float total[2] = {};
    flash_sums mixed[PANELS] = {};

    __device__ void load(const flash_queries<T> &queries, int first)
    {
        const lane_place lane;
        const auto pair = [&](int row, int column) {
            const T *at = queries.query + row * queries.query_stride + column + 2 * lane.part;

            return row < queries.count && column < queries.size ? *(const uint32_t *)at : 0;
        };
        const int row = first + lane.line;

#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            query[k / 4][k % 4] = make_uint4(pair(row, 16 * k), pair(row + 8, 16 * k),
                                             pair(row, 16 * k + 8), pair(row + 8, 16 * k + 8));
        }
    }

    // The first row sees the span's keys up to `reach`, and no row sees any after `last`.
    __device__ static void mask(flash_sums &scores, int reach, int last)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int limit = min(reach + lane.line + i / 2 * 8, last) - 2 * lane.part;

#pragma unroll
            for (int n = 0; n < 8; n++) {
                scores[n][i] = 8 * n + i % 2 > limit ? -INFINITY : scores[n][i];
            }
        }
    }

    // The first row sees none of the span's keys before `first`.
    __device__ static void mask_window(flash_sums &scores, int first)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int limit = first + lane.line + i / 2 * 8 - 2 * lane.part;

#pragma unroll
            for (int n = 0; n < 8; n++) {
                scores[n][i] = 8 * n + i % 2 < limit ? -INFINITY : scores[n][i];
            }
        }
    }

    // Turns scores into shares, and brings what came before to the same scale.
    __device__ void share(flash_sums &scores, float scale)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float top = -INFINITY;

#pragma unroll
            for (int n = 0; n < 8; n++) {
                top = fmaxf(top, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
            }
            top = fmaxf(best[h], warp_max(top, 1, 4) * scale);

            const float kept = power_of_two(best[h] - top);
            best[h] = top;
            total[h] *= kept;
#pragma unroll
            for (int i = 2 * h; i < 2 * h + 2; i++) {
#pragma unroll
                for (int n = 0; n < 8; n++) {
                    scores[n][i] = power_of_two(scores[n][i] * scale - top);
                    total[h] += scores[n][i];
                }
#pragma unroll
                for (int n = 0; n < SIZE / 8; n++) {
                    mixed[n / 8][n % 8][i] *= kept;
                }
            }
        }
    }

    template <typename Adjust>
    __device__ void add(flash_stage<T, SIZE> &stage, int reach, int last, int window, float scale,
                        Adjust adjust)
    {
        const lane_place lane;
        flash_sums scores;
        flash_operand shares;

        begin_products();
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            multiply_panel<true>(scores, query[p], stage.keys[p], p > 0);
        }
        end_products();
        pin(scores);

#pragma unroll
        for (int i = 0; i < 32; i++) {
            adjust(scores[i / 4][i % 4], lane.line + i / 2 % 2 * 8,
                   i / 4 * 8 + 2 * lane.part + i % 2);
        }
        if (min(reach, last) < FLASH_SPAN - 1) {
            mask(scores, reach, last);
        }
        if (window > 0 && reach + 16 - window > 0) {
            mask_window(scores, reach + 1 - window);
        }
        share(scores, scale);
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const float(&left)[4] = scores[2 * k];
            const float(&right)[4] = scores[2 * k + 1];

            shares[k] = make_uint4(pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                                   pack<T>(right[0], right[1]), pack<T>(right[2], right[3]));
        }

        pin_all(shares);
        begin_products();
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            multiply_panel<false>(mixed[p], shares, stage.values[p], true);
        }
        end_products();
        pin_all(shares);
    }

    __device__ void pin_all(flash_operand &shares)
    {
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            pin(mixed[p]);
        }
        pin(shares);
    }

    __device__ void store(const flash_queries<T> &queries, int first) const
    {
        const lane_place lane;

#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int row = first + lane.line + 8 * h;
            const float sum = warp_sum(total[h], 1, 4);
            const float factor = sum == 0 ? 0 : __fdividef(1, sum);
            T *out = queries.out + row * queries.out_stride + 2 * lane.part;

#pragma unroll
            for (int n = 0; n < SIZE / 8; n++) {
                const float *pair = &mixed[n / 8][n % 8][2 * h];
                const int left =
                    row < queries.count ? queries.value_size - 8 * n - 2 * lane.part : 0;

                if (left > 0 && queries.value_size % 2 == 0) {
                    *(uint32_t *)(out + 8 * n) = pack<T>(pair[0] * factor, pair[1] * factor);
                } else if (left > 0) {
                    out[8 * n] = T(pair[0] * factor);
                    out[8 * n + (left > 1)] = T((left > 1 ? pair[1] : pair[0]) * factor);
                }
            }
        }
    }
};

// Starts to copy ROWS keys or values into a stage, from its row `first` on. It clears the places of
// those past `count`, which no query sees, since memory may hold NaN there.
template <int THREADS, int ROWS, int PANELS, typename T>
__device__ inline void fetch_rows(flash_panel<T> (&to)[PANELS], int first, const T *rows,
                                  int64_t stride, int size, int count)
{
    constexpr int TURN = THREADS / 8;
    const int row = threadIdx.x / 8;
    const int column = threadIdx.x % 8 * 8;

    rows += row * stride + column;
#pragma unroll
    for (int turn = 0; turn < ROWS; turn += TURN, rows += TURN * stride) {
#pragma unroll
        for (int p = 0; p < PANELS; p++) {
            copy_or_clear(to[p].at(row, column) + (first + turn) * 64, rows + p * 64,
                          row + turn < count && p * 64 + column < size);
        }
    }
}

struct flash_unadjusted {
    __device__ void operator()(float &, int, int) const
    {
    }
};

// `fetch(stage, start)` starts to fill a stage with fetch_rows, from key `start` on. There are two
// `stages`. `adjust(score, query, key)` may change a score before it is scaled.
template <typename T, int SIZE, typename Fetch, typename Adjust = flash_unadjusted>
__device__ inline void flash_attend(const flash_queries<T> &queries, flash_stage<T, SIZE> *stages,
                                    Fetch fetch, Adjust adjust = {})
{
    const int first = warp_number() * 16;
    const int joint_first = first / FLASH_JOINT_ROWS * FLASH_JOINT_ROWS;
    const int joint_keys =
        joint_first < queries.count ? queries.reach + joint_first + FLASH_JOINT_ROWS : 0;
    const int origin = td_window_start(queries.window, queries.reach) / FLASH_SPAN * FLASH_SPAN;
    flash_tile<T, SIZE> tile;

    if (queries.keys > 0) {
        fetch(stages[0], origin);
    }
    tile.load(queries, first);
    for (int start = origin, stage = 0; start < queries.keys; start += FLASH_SPAN, stage ^= 1) {
        wait_for_stage();
        if (start + FLASH_SPAN < queries.keys) {
            fetch(stages[stage ^ 1], start + FLASH_SPAN);
        }
        if (start < joint_keys) {
            tile.add(stages[stage], queries.reach + first - start, queries.keys - 1 - start,
                     queries.window, queries.scale, [&](float &score, int query, int key) {
                         adjust(score, first + query, start + key);
                     });
        }
    }
    tile.store(queries, first);
}

#endif
