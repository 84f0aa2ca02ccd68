// The warps that solve a tile's panels, with a row for each thread. While the tile is still being
// summed they find its scales, and clear its mirror image.
#ifndef TD_CUDA_TRIANGULAR_TILE_SOLVER_CUH
#define TD_CUDA_TRIANGULAR_TILE_SOLVER_CUH

#include "kernels/cuda/triangular/tiling.cuh"

struct tile_solver : tile_thread {
    const int warp;
    const int own_row = threadIdx.x % SOLVERS;

    // The power of two whose square brings a diagonal entry into [2^28, 2^30).
    __device__ float scale_of(int row) const
    {
        const factoring<float> &batch = job.batch;
        const float diagonal = row < batch.n ? batch.a[batch.offset(place.matrix, row, row)] : 1;
        const int exponent = (__float_as_int(diagonal) >> 23 & 0xFF) - 127;

        return __int_as_float((127 + 14 - (exponent >> 1)) << 23);
    }

    __device__ void find_scales() const
    {
        const float of_row = scale_of(place.row * TILE + own_row);
        const float of_column = scale_of(place.column * TILE + own_row);

        shared.row_scales[own_row] = of_row;
        shared.column_scales[own_row] = of_column;
        shared.scaled.arrive();
    }

    __device__ void clear_mirror_image() const
    {
#pragma unroll 1
        for (int row = warp; row < TILE; row += SOLVERS / WARP) {
            store(place.column * TILE + row, place.row * TILE + own_row % WARP * 4, {});
        }
    }

    // Panels are solved in order, so the first failure is the one that stays.
    __device__ void report(int failure, int index) const
    {
        const int order = place.column * TILE + index * PANEL + failure;

        if (failure != 0 && order <= job.batch.n && own_row % WARP == 0) {
            atomicCAS(&job.batch.info[place.matrix], 0, order);
        }
    }

    __device__ void solve(int index) const
    {
        float row[PANEL];

        read_row(row, shared.pending[own_row]);

        stage &stage = wait_for_stage();
        const auto triangle = [&](int j) { return stage.right.triangle_column(index * PANEL, j); };

        if (place.is_diagonal() && warp == index) {
            report(factor_square<true>(row, triangle, shared.gates), index);
        } else {
            substitute(row, triangle, place.is_diagonal() ? &shared.gates : nullptr, index);
            stage.own_side(place).set_row(own_row, row);
        }
        write_row(shared.pending[own_row], row);
        order_shared_writes();
    }

    __device__ void run()
    {
        find_scales();
        if (!place.is_diagonal()) {
            clear_mirror_image();
        }
        slot = place.earlier_panels() % job.stages;
        lap = place.earlier_panels() / job.stages;
#pragma unroll 1
        for (int index = 0; index < place.own_panels(job.batch.n); index++, advance()) {
            shared.summed[index].wait();
            if (!place.is_diagonal() || warp >= index) {
                solve(index);
            }
            shared.solved[index].arrive();
        }
    }
};

#endif
