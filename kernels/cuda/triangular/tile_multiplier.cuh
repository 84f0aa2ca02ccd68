// The warps that hold a tile in registers: they read it, subtract products, and write its factor.
#ifndef TD_CUDA_TRIANGULAR_TILE_MULTIPLIER_CUH
#define TD_CUDA_TRIANGULAR_TILE_MULTIPLIER_CUH

#include "kernels/cuda/triangular/tiling.cuh"

template <bool HEADS_ONLY>
struct tile_multiplier : tile_thread {
    // A warp's rows of a panel, with eight lanes along each.
    using solved_rows = packet_of<float>[WARP_ROWS / 4];

    const int warp;
    fragments<TILE> tile;
    left_side left;

    __device__ tile_multiplier(tile_thread thread, int warp) : tile_thread(thread), warp(warp)
    {
    }

    // Calls `visit(pair, column)` for this lane's entries in a row: two at a time, and with columns
    // counted from its first.
    template <typename Visit>
    __device__ void for_pairs(int half, Visit visit)
    {
#pragma unroll
        for (int column = 0; column < TILE; column += 8) {
            visit(&tile[column / 8][2 * half], column);
        }
    }

    __device__ void load()
    {
        const factoring<float> &batch = job.batch;
        const lane_place lane;

#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = place.row * TILE + warp * WARP_ROWS + lane.line + 8 * half;
            const int first = place.column * TILE + 2 * lane.part;
            const int last = row < batch.n ? row - first : -1;
            const float *from = batch.a + batch.offset(place.matrix, row, first);

            if (batch.n % 2 == 0) {
                for_pairs(half, [&](float *pair, int column) {
                    const float2 both = column <= last ? *(const float2 *)&from[column] : float2{};

                    pair[0] = both.x;
                    pair[1] = both.y;
                });
            } else {
                for_pairs(half, [&](float *pair, int column) {
                    pair[0] = column <= last ? from[column] : 0;
                    pair[1] = column < last ? from[column + 1] : 0;
                });
            }
        }
    }

    __device__ void scale()
    {
        const lane_place lane;

        shared.scaled.wait();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float of_row = shared.row_scales[warp * WARP_ROWS + lane.line + 8 * half];

            for_pairs(half, [&](float *pair, int column) {
                pair[0] = pair[0] * of_row * shared.column_scales[column + 2 * lane.part];
                pair[1] = pair[1] * of_row * shared.column_scales[column + 2 * lane.part + 1];
            });
        }
    }

    __device__ void open_stage()
    {
        left.load(wait_for_stage().own_side(place), warp);
    }

    // The panels from `first` to `end`.
    template <int COLUMNS = PANEL>
    __device__ void subtract(int first, int end)
    {
        subtract_product<COLUMNS, HEADS_ONLY>(tile, first * PANEL, end * PANEL, left,
                                              stages[slot].right);
    }

    __device__ void hand_over(int index) const
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < PANEL / 4; i++) {
            const float *pair = &tile[index * PANEL / 8 + i / 2][i % 2 * 2];
            float *row = shared.pending[warp * WARP_ROWS + lane.line + i % 2 * 8];

            *(float2 *)&row[i / 2 * 8 + 2 * lane.part] = make_float2(pair[0], pair[1]);
        }
        shared.summed[index].arrive();
    }

    __device__ int solved_row(int i) const
    {
        return warp * WARP_ROWS + 4 * i + threadIdx.x % WARP / 8;
    }

    // These are the rows that the warp hands over, so only its own lanes need to meet in between.
    __device__ void take_back(solved_rows &rows) const
    {
#pragma unroll
        for (int i = 0; i < WARP_ROWS / 4; i++) {
            rows[i] = ((const packet_of<float> *)shared.pending[solved_row(i)])[threadIdx.x % 8];
        }
        __syncwarp();
    }

    __device__ void store_panel(solved_rows &rows, int index) const
    {
        const int column = place.column * TILE + index * PANEL + threadIdx.x % 8 * 4;

#pragma unroll
        for (int i = 0; i < WARP_ROWS / 4; i++) {
            const int row = place.row * TILE + solved_row(i);
            const int scale_bits = __float_as_int(shared.row_scales[solved_row(i)]);
            const float inverse = __int_as_float((254 << 23) - scale_bits); // of a power of two

#pragma unroll
            for (int c = 0; c < 4; c++) {
                rows[i].at[c] = column + c <= row ? rows[i].at[c] * inverse : 0;
            }
            store(row, column, rows[i]);
        }
    }

    // Finishes a panel's sums ahead of all else, since the solvers are waiting for them.
    __device__ void advance_to(int index)
    {
        const bool follows_a_panel = index > 0 || place.column > 0;
        solved_rows rows;

        if (index > 0) {
            shared.solved[index - 1].wait();
            take_back(rows);
        }
        if (follows_a_panel) {
            open_stage();
            subtract(index, index + 1);
        }
        hand_over(index);
        if (index > 0) {
            store_panel(rows, index - 1);
        }
        if (follows_a_panel) {
            subtract(index + 1, PANELS);
            release_stage();
        }
    }

    __device__ void subtract_panels(int count)
    {
#pragma unroll 1
        for (int index = 0; index < count; index++) {
            open_stage();
            subtract<WIDEST_PRODUCT>(0, PANELS);
            release_stage();
        }
    }

    // A panel's products may be too small to change an entry, and a long row would lose them all.
    // So each later run of panels is summed from zero, while the tile waits in local memory.
    __device__ void subtract_in_runs(int count)
    {
        constexpr int RUN = 32;
        volatile fragments<TILE> parked;

#pragma unroll 1
        for (int done = 0; done < count; done += RUN) {
            if (done > 0) {
#pragma unroll
                for (int i = 0; i < TILE / 2; i++) {
                    parked[i / 4][i % 4] = tile[i / 4][i % 4];
                    tile[i / 4][i % 4] = 0;
                }
            }
            subtract_panels(min(count - done, RUN));
            if (done > 0) {
#pragma unroll
                for (int i = 0; i < TILE / 2; i++) {
                    tile[i / 4][i % 4] += parked[i / 4][i % 4];
                }
            }
        }
    }

    __device__ void run()
    {
        const int own_panels = place.own_panels(job.batch.n);
        solved_rows rows;

        load();
        scale();
        subtract_in_runs(place.earlier_panels() - 1);
#pragma unroll
        for (int index = 0; index < PANELS; index++) {
            if (index == own_panels) {
                break;
            }
            advance_to(index);
        }
        shared.solved[own_panels - 1].wait();
        take_back(rows);
        store_panel(rows, own_panels - 1);
    }
};

#endif
