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
template <int WIDTH>
struct __align__(BOX_ALIGNMENT) stage
{
    uint16_t x[ROWS][DEPTH];
    uint16_t matrix[WIDTH][DEPTH];
};

// An epilogue says how many stages there is room for beside each warp's `scratch`.
template <int WIDTH, typename Epilogue>
struct shared_memory {
    stage<WIDTH> stages[Epilogue::STAGES];
    typename Epilogue::scratch scratch[WARPS];
};

struct extent {
    int row_groups; // of a cluster's rows
    int tiles;
    int depth;
};

// An order says how wide a tile is, in which order its boxes come, and how they are summed. This
// one makes a single sum of the whole depth.
struct one_sum {
    static constexpr int WIDTH = FEATURES;
    static constexpr bool NEEDS_REGISTERS = false; // more than an equal share of the block's

    __device__ box_count boxes() const
    {
        return {0};
    }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // `enter()` waits for the next box, and `leave()` gives up the oldest.
    template <typename T, typename Enter, typename Leave>
    __device__ void multiply(sums &c, int depth, Enter enter, Leave leave) const
    {
        for (int column = 0; column < depth; column += DEPTH) {
            const box_operands box = enter();

            wgmma::begin();
#pragma unroll
            for (int k = 0; k < DEPTH / 16; k++) {
                wgmma::multiply<T, FEATURES>(c, box.left + 2 * k, box.right + 2 * k,
                                             column > 0 || k > 0);
            }
            wgmma::commit();
            wgmma::wait<1>();
            if (column > 0) {
                leave();
            }
        }
        wgmma::wait();
        pin(c);
        leave();
    }
#endif
};

// Only a whole warpgroup can give its registers to the others.
template <typename Order>
constexpr int THREADS = (WARPS + (Order::NEEDS_REGISTERS ? 4 : 1)) * WARP;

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
template <int WIDTH, typename Visit>
__device__ inline void for_own_tiles(extent size, Visit visit)
{
    for (int tile = blockIdx.x / CLUSTER; tile < size.tiles; tile += gridDim.x / CLUSTER) {
        visit((tile % size.row_groups * CLUSTER + blockIdx.x % CLUSTER) * ROWS,
              tile / size.row_groups * WIDTH);
    }
}

template <int WIDTH, int STAGES, typename Order>
__device__ inline void feed(stage<WIDTH> *stages, ring<STAGES> &ring, const CUtensorMap &x,
                            const CUtensorMap &matrix, extent size, const Order &order)
{
    const int own_half = blockIdx.x % CLUSTER * (WIDTH / CLUSTER);
    unsigned turn = 0;

    for_own_tiles<WIDTH>(size, [&](int row, int feature) {
        auto boxes = order.boxes();

        for (int left = size.depth; left > 0; left -= DEPTH, turn++) {
            const int column = boxes.next() * DEPTH;
            stage<WIDTH> &to = stages[turn % STAGES];
            barrier &filled = ring.filled[turn % STAGES];

            ring.drained[turn % STAGES].wait(turn / STAGES - 1);
            filled.expect(sizeof to);
            fetch(to.x, x, row, column, filled);
            fetch_for_blocks(to.matrix[own_half], matrix, feature + own_half, column, filled,
                             (1 << CLUSTER) - 1);
        }
    });
}

__device__ inline void meet(bool waits)
{
    if (waits) {
        asm volatile("bar.sync 1, %0;" ::"n"(WARPS * WARP) : "memory");
    } else {
        asm volatile("bar.arrive 1, %0;" ::"n"(WARPS * WARP) : "memory");
    }
}

template <typename T, int WIDTH, typename Epilogue, int STAGES, typename Order>
__device__ inline void consume(shared_memory<WIDTH, Epilogue> &shared, ring<STAGES> &ring,
                               extent size, int warp, const Epilogue &epilogue, const Order &order)
{
    cursor entered;
    cursor left;
    float c[WIDTH / 8][4];

    // The second warpgroup lets the first go ahead at the end of a tile, as far as the ring allows.
    // So each has the tensor cores while the other is in its epilogue.
    const int boxes = size.depth / DEPTH;
    const bool trails = warp >= WARPS / 2;
    const int meeting = boxes <= STAGES ? -1 : trails ? STAGES - 1 : 1;
    int boxes_left = 0;

    const auto enter = [&] {
        const stage<WIDTH> &from = shared.stages[entered.stage];

        ring.filled[entered.stage].wait(entered.lap);
        if (boxes_left-- == meeting) {
            meet(trails);
        }
        entered.advance(STAGES);
        return box_operands{wgmma::describe(from.x[warp / 4 * 64]), wgmma::describe(from.matrix)};
    };
    const auto leave = [&] {
        if (threadIdx.x % WARP < CLUSTER) {
            ring.drained[left.stage].arrive_in(threadIdx.x % WARP);
        }
        left.advance(STAGES);
    };
    for_own_tiles<WIDTH>(size, [&](int row, int feature) {
        const auto ahead = epilogue.look_up(row + warp * WARP_ROWS, feature);

        boxes_left = boxes;
        order.template multiply<T>(c, size.depth, enter, leave);
        epilogue.finish(c, ahead, row + warp * WARP_ROWS, feature, shared.scratch[warp]);
    });
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
#else
#define TD_WIDE_CLUSTER
#endif

// Each warp calls the epilogue's `look_up(row, feature)` before a tile, and then
// `finish(sums, looked_up, row, feature, scratch)`. Rows and features past the end have sums of 0.
template <typename T, typename Epilogue, typename Order = one_sum>
__global__ TD_WIDE_CLUSTER __launch_bounds__(THREADS<Order>, 1) void product(
    [[maybe_unused]] const __grid_constant__ CUtensorMap x,
    [[maybe_unused]] const __grid_constant__ CUtensorMap matrix, [[maybe_unused]] extent size,
    [[maybe_unused]] const Epilogue epilogue, [[maybe_unused]] const Order order)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ char unaligned[];
    __shared__ ring<Epilogue::STAGES> ring;
    auto &shared = *(shared_memory<Order::WIDTH, Epilogue> *)align_for_boxes(unaligned);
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
        if constexpr (Order::NEEDS_REGISTERS) {
            asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        }
        consume<T>(shared, ring, size, warp, epilogue, order);
    } else {
        if constexpr (Order::NEEDS_REGISTERS) {
            asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        }
        if (threadIdx.x == WARPS * WARP) {
            feed(shared.stages, ring, x, matrix, size, order);
        }
    }

    // The other block may yet arrive at this one's barriers.
    __syncwarp();
    sync_cluster();
#endif
}

template <typename T, typename Epilogue, typename Order = one_sum>
void run(const td_cuda_lane *lane, const void *x, int rows, td_weight matrix, Epilogue epilogue,
         Order order = {})
{
    const int row_groups = TD_DIVIDE_UP(rows, CLUSTER * ROWS);
    const extent size = {row_groups, row_groups * TD_DIVIDE_UP(matrix.rows, Order::WIDTH),
                         matrix.columns};
    const int clusters = TD_MIN(size.tiles, lane->multiprocessors / CLUSTER);

    launch(lane, product<T, Epilogue, Order>,
           {dim3(clusters * CLUSTER), THREADS<Order>,
            sizeof(shared_memory<Order::WIDTH, Epilogue>) + BOX_ALIGNMENT},
           map_of(x, rows, matrix.columns, ROWS),
           map_of(matrix.data, matrix.rows, matrix.columns, Order::WIDTH / CLUSTER), size, epilogue,
           order);
}

} // namespace wide

#endif
