// What the blocks of tiles.cu share, and what the warps of one block share.
#ifndef TD_CUDA_TRIANGULAR_TILING_CUH
#define TD_CUDA_TRIANGULAR_TILING_CUH

#include "kernels/cuda/triangular/factoring.cuh"
#include "kernels/cuda/triangular/product.cuh"
#include "kernels/cuda/triangular/square.cuh"

// A block's threads, in order. Of the last four warps two fetch, and one publishes.
constexpr int MULTIPLIERS = TILE / WARP_ROWS * WARP;
constexpr int SOLVERS = TILE;
constexpr int TILE_THREADS = MULTIPLIERS + SOLVERS + 4 * WARP;

constexpr int MOST_STAGES = 6;

struct tiling {
    factoring<float> batch;
    int tiles; // along a side
    int stages;
    bool tf32;
    panel *panels;
    int *started;   // blocks
    int *published; // panels, for each row of tiles

    __host__ __device__ static int64_t panels_above(int tile_row)
    {
        return (int64_t)tile_row * (tile_row + 1) / 2 * PANELS;
    }

    __device__ panel *panels_of(int matrix, int tile_row) const
    {
        return panels + matrix * panels_above(tiles) + panels_above(tile_row);
    }

    __device__ int *published_of(int matrix, int tile_row) const
    {
        return &published[matrix * tiles + tile_row];
    }
};

struct tile_place {
    int matrix;
    int row; // in tiles
    int column;

    __device__ bool is_diagonal() const
    {
        return row == column;
    }

    __device__ int earlier_panels() const
    {
        return column * PANELS;
    }

    __device__ int own_panels(int n) const
    {
        return min(PANELS, TD_DIVIDE_UP(n - column * TILE, PANEL));
    }
};

// The tile at (i, j) subtracts the product of a panel from row i and one from row j. In its own
// columns it makes the first itself.
struct stage {
    panel left;
    panel right;

    __device__ panel &own_side(tile_place place)
    {
        return place.is_diagonal() ? right : left;
    }
};

// What follows the stages in shared memory.
struct tile_state {
    float pending[TILE][PADDED<float, PANEL>]; // a panel on its way to the solvers, and back
    float row_scales[TILE];
    float column_scales[TILE];
    barrier filled[MOST_STAGES];
    barrier drained[MOST_STAGES];
    barrier scaled;
    barrier summed[PANELS]; // it is pending
    barrier solved[PANELS]; // it is back, and in its stage too
    column_gates gates;
    tile_place place;

    __device__ void init_barriers()
    {
        for (int slot = 0; slot < MOST_STAGES; slot++) {
            filled[slot].init(2 * WARP);
            drained[slot].init(MULTIPLIERS + WARP);
        }
        for (int index = 0; index < PANELS; index++) {
            summed[index].init(MULTIPLIERS);
            solved[index].init(SOLVERS);
        }
        scaled.init(SOLVERS);
        gates.init();
        order_shared_writes();
    }
};

// What each thread knows, with its place in the ring of stages.
struct tile_thread {
    const tiling &job;
    tile_state &shared;
    stage *const stages;
    const tile_place place;
    int slot = 0;
    int lap = 0;

    __device__ stage &wait_for_stage() const
    {
        shared.filled[slot].wait(lap);
        return stages[slot];
    }

    __device__ void advance()
    {
        if (++slot == job.stages) {
            slot = 0;
            lap++;
        }
    }

    __device__ void release_stage()
    {
        shared.drained[slot].arrive();
        advance();
    }

    // Takes four columns from a multiple of four, and leaves out what is beyond the matrix.
    __device__ void store(int row, int column, packet_of<float> entries) const
    {
        const int n = job.batch.n;
        float *to = job.batch.l + job.batch.offset(place.matrix, row, column);
        const int count = row < n ? n - column : 0;

        if (n % 4 == 0) {
            if (count > 0) {
                store_bits(to, *(const uint4 *)&entries);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i < count) {
                to[i] = entries.at[i];
            }
        }
    }
};

#endif
