// A product of many 16-bit rows on Hopper's warpgroup instructions, with an epilogue of the
// caller's.
//
// Blocks stay resident and take tiles in turn. One warp feeds a ring of stages through the copy
// engine, and two warpgroups multiply. Two blocks form a cluster over the same features, and each
// fetches half of the matrix's tile for both, since L2 could not otherwise keep up.
#ifndef TD_CUDA_WIDE_HOPPER_CUH
#define TD_CUDA_WIDE_HOPPER_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/state.h"

namespace wide
{

using namespace hopper;

constexpr int ROWS = 128;
constexpr int FEATURES = TD_CUDA_WIDE_FEATURES;
constexpr int CLUSTER = 2;
constexpr int WARP_ROWS = 16;
constexpr int WARPS = ROWS / WARP_ROWS; // that multiply
constexpr int THREADS = (WARPS + 1) * WARP;

static_assert(FEATURES == CLUSTER * ROWS, "x and each half of the matrix are fetched alike");

// A warp's 16 rows of a tile, as FEATURES / 8 fragments. See lane_place.
using sums = float[FEATURES / 8][4];

// Visits a lane's sums of row `line` + 8 * half, with each one's offset from the first.
template <typename Visit>
__device__ inline void for_row(sums &sums, int half, Visit visit)
{
#pragma unroll
    for (int j = 0; j < FEATURES / 4; j++) {
        visit(sums[j / 2][2 * half + j % 2], j / 2 * 8 + j % 2);
    }
}

// Rows of 128 bytes, in the copy engine's swizzled order.
struct __align__(BOX_ALIGNMENT) stage
{
    uint16_t x[ROWS][DEPTH];
    uint16_t matrix[FEATURES][DEPTH];
};

// An epilogue says how many stages there is room for beside each warp's `scratch`.
template <typename Epilogue>
struct shared_memory {
    stage stages[Epilogue::STAGES];
    typename Epilogue::scratch scratch[WARPS];
};

struct extent {
    int row_groups; // of a cluster's rows
    int tiles;
    int depth;
};

// An epilogue's stores from its scratch go on during the next tile. All blocks store at the same
// moments, so waiting for them would stall the whole device.
__device__ inline void store_in_background(void *to, const void *from, int bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 "cp.async.bulk.commit_group;" ::"l"(to),
                 "r"(shared_address(from)), "r"(bytes)
                 : "memory");
}

// These go before a warp writes its scratch, and between that and its stores.
__device__ inline void reclaim_scratch()
{
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
}

__device__ inline void publish_scratch()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TD_WIDE_CLUSTER __cluster_dims__(CLUSTER)

template <int STAGES>
struct ring {
    barrier filled[STAGES];
    barrier drained[STAGES];
};

// Tiles over the same features are taken together, so the matrix is read from memory once.
template <typename Visit>
__device__ inline void for_own_tiles(extent size, Visit visit)
{
    for (int tile = blockIdx.x / CLUSTER; tile < size.tiles; tile += gridDim.x / CLUSTER) {
        visit((tile % size.row_groups * CLUSTER + blockIdx.x % CLUSTER) * ROWS,
              tile / size.row_groups * FEATURES);
    }
}

template <int STAGES>
__device__ inline void feed(stage *stages, ring<STAGES> &ring, const CUtensorMap &x,
                            const CUtensorMap &matrix, extent size)
{
    const int own_half = blockIdx.x % CLUSTER * ROWS;
    unsigned turn = 0;

    for_own_tiles(size, [&](int row, int feature) {
        for (int column = 0; column < size.depth; column += DEPTH, turn++) {
            stage &to = stages[turn % STAGES];
            barrier &filled = ring.filled[turn % STAGES];

            ring.drained[turn % STAGES].wait(turn / STAGES - 1);
            filled.expect(sizeof to);
            fetch(to.x, x, row, column, filled);
            fetch_for_blocks(to.matrix[own_half], matrix, feature + own_half, column, filled,
                             (1 << CLUSTER) - 1);
        }
    });
}

template <typename T, typename Epilogue, int STAGES>
__device__ inline void consume(shared_memory<Epilogue> &shared, ring<STAGES> &ring, extent size,
                               int warp, const Epilogue &epilogue)
{
    unsigned turn = 0;
    sums c;

    const auto release_previous = [&] {
        if (threadIdx.x % WARP < CLUSTER) {
            ring.drained[(turn - 1) % STAGES].arrive_in(threadIdx.x % WARP);
        }
    };
    for_own_tiles(size, [&](int row, int feature) {
        const auto ahead = epilogue.look_up(row + warp * WARP_ROWS, feature);

        for (int column = 0; column < size.depth; column += DEPTH, turn++) {
            const stage &from = shared.stages[turn % STAGES];
            const uint64_t x = wgmma::describe(from.x[warp / 4 * 64]);
            const uint64_t matrix = wgmma::describe(from.matrix);

            ring.filled[turn % STAGES].wait(turn / STAGES);
            wgmma::begin();
#pragma unroll
            for (int k = 0; k < DEPTH / 16; k++) {
                wgmma::multiply<T, FEATURES>(c, x + 2 * k, matrix + 2 * k, column > 0 || k > 0);
            }
            wgmma::commit();
            wgmma::wait<1>();
            if (column > 0) {
                release_previous();
            }
        }
        wgmma::wait();
        pin(c);
        release_previous();
        epilogue.finish(c, ahead, row + warp * WARP_ROWS, feature, shared.scratch[warp]);
    });
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
#else
#define TD_WIDE_CLUSTER
#endif

// Each warp calls the epilogue's `look_up(row, feature)` before a tile, and then
// `finish(sums, looked_up, row, feature, scratch)`. Rows and features past the end have sums of 0.
template <typename T, typename Epilogue>
__global__ TD_WIDE_CLUSTER __launch_bounds__(THREADS, 1) void product(
    [[maybe_unused]] const __grid_constant__ CUtensorMap x,
    [[maybe_unused]] const __grid_constant__ CUtensorMap matrix, [[maybe_unused]] extent size,
    [[maybe_unused]] const Epilogue epilogue)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ char unaligned[];
    __shared__ ring<Epilogue::STAGES> ring;
    auto &shared = *(shared_memory<Epilogue> *)align_for_boxes(unaligned);
    const int warp = warp_number();

    release_next_kernel();
    if (threadIdx.x < Epilogue::STAGES) {
        ring.filled[threadIdx.x].init(1);
        ring.drained[threadIdx.x].init(CLUSTER * WARPS);
        barrier::publish();
    }
    sync_cluster();
    wait_for_previous_kernel();

    if (warp < WARPS) {
        consume<T>(shared, ring, size, warp, epilogue);
    } else if (threadIdx.x % WARP == 0) {
        feed(shared.stages, ring, x, matrix, size);
    }

    // The other block may yet arrive at this one's barriers.
    __syncwarp();
    sync_cluster();
#endif
}

template <typename T, typename Epilogue>
void run(const td_cuda_lane *lane, const void *x, int rows, td_weight matrix, Epilogue epilogue)
{
    const int row_groups = TD_DIVIDE_UP(rows, CLUSTER * ROWS);
    const extent size = {row_groups, row_groups * TD_DIVIDE_UP(matrix.rows, FEATURES),
                         matrix.columns};
    const int clusters = TD_MIN(size.tiles, lane->multiprocessors / CLUSTER);

    launch(lane, product<T, Epilogue>,
           {dim3(clusters * CLUSTER), THREADS, sizeof(shared_memory<Epilogue>) + BOX_ALIGNMENT},
           map_of(x, rows, matrix.columns, ROWS),
           map_of(matrix.data, matrix.rows, matrix.columns, ROWS), size, epilogue);
}

} // namespace wide

#endif
