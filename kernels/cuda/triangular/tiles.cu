// Cholesky factors in f32, as one kernel with a block for each tile of the lower triangle.
//
// A block keeps its tile in registers, and subtracts the products of the panels to its left as
// other blocks publish them. Then it solves its own panels, and publishes each. So the work on
// later columns overlaps the chain of diagonal tiles, and a tile is read once and written once.
//
// Rows and columns are scaled by powers of two, which rounds nothing, so that every row of the
// factor has a norm just inside f16's range.
#include <cuda/atomic>

#include "kernels/cuda/triangular/tile_multiplier.cuh"
#include "kernels/cuda/triangular/tile_solver.cuh"

namespace
{

// A batch whose panels would take more goes in parts.
constexpr size_t WORKSPACE_BYTES = size_t(512) << 20;

using counter = cuda::atomic_ref<int, cuda::thread_scope_device>;

// Blocks take tiles column by column, in the order that they start. A tile needs only earlier ones,
// so no block waits for one that is not running.
__device__ tile_place take_tile(const tiling &job)
{
    const int ticket = atomicAdd(job.started, 1);
    int below = ticket / (int)job.batch.count;
    int column = 0;

    while (below >= job.tiles - column) {
        below -= job.tiles - column++;
    }
    return {ticket % (int)job.batch.count, column + below, column};
}

// One warp fetches each side of the stages.
__device__ void fetch_panels(tile_thread self, bool is_left)
{
    const tiling &job = self.job;
    const tile_place place = self.place;
    const int tile_row = is_left ? place.row : place.column;
    const panel *panels = job.panels_of(place.matrix, tile_row);
    const counter published(*job.published_of(place.matrix, tile_row));
    const int earlier = place.earlier_panels();
    const int all = earlier + place.own_panels(job.batch.n);
    const int fetched = place.is_diagonal() ? (is_left ? 0 : earlier) : (is_left ? earlier : all);
    int ready = 0;

    for (int index = 0; index < all; index++, self.advance()) {
        stage &to = self.stages[self.slot];
        barrier &filled = self.shared.filled[self.slot];
        const panel_part part = {index < earlier && job.tf32 ? 1 : panel::HALVES,
                                 max(index - earlier, 0) * PANEL};

        self.shared.drained[self.slot].wait(self.lap - 1);
        if (index < fetched) {
            while (ready <= index) {
                ready = published.load(cuda::memory_order_acquire);
                order_global_copies();
            }
            start_fetch(is_left ? to.left : to.right, panels[index], part, filled);
        }
        filled.arrive();
    }
    wait_for_copies();
}

__device__ void publish_panels(tile_thread self)
{
    const tiling &job = self.job;
    const tile_place place = self.place;

    for (int index = 0; index < place.earlier_panels(); index++) {
        self.wait_for_stage();
        self.release_stage();
    }
    for (int index = 0; index < place.own_panels(job.batch.n); index++) {
        const int number = place.earlier_panels() + index;

        self.shared.solved[index].wait();
        if (place.column < job.tiles - 1) {
            write_out(job.panels_of(place.matrix, place.row)[number],
                      self.stages[self.slot].own_side(place),
                      {panel::HALVES, place.is_diagonal() ? index * PANEL : 0});
            if (threadIdx.x % WARP == 0) {
                counter(*job.published_of(place.matrix, place.row))
                    .store(number + 1, cuda::memory_order_release);
            }
        }
        self.release_stage();
    }
}

// Four warps give up registers, or take those that others gave up. A block's counts add up to 512.
template <int COUNT>
__device__ void set_registers()
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (COUNT > 65536 / TILE_THREADS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
    }
#endif
}

__global__ __launch_bounds__(TILE_THREADS, 1) void factor_tile(const __grid_constant__ tiling job)
{
    extern __shared__ char unaligned[];
    stage *stages = (stage *)(unaligned + (0 - shared_address(unaligned)) % 1024);
    tile_state &shared = *(tile_state *)&stages[job.stages];
    const int warp = warp_number();
    const auto agreed = [](int value) { return __shfl_sync(ALL_LANES, value, 0); };

    take_turn();
    if (threadIdx.x == 0) {
        shared.place = take_tile(job);
    } else if (threadIdx.x == WARP) {
        shared.init_barriers();
    }
    __syncthreads();

    const tile_place place = {agreed(shared.place.matrix), agreed(shared.place.row),
                              agreed(shared.place.column)};
    const tile_thread self = {job, shared, stages, place};

    if (warp < MULTIPLIERS / WARP) {
        set_registers<168>();
        if (job.tf32) {
            tile_multiplier<true>(self, warp).run();
        } else {
            tile_multiplier<false>(self, warp).run();
        }
    } else if (warp < (MULTIPLIERS + SOLVERS) / WARP) {
        set_registers<136>();
        tile_solver{self, warp - MULTIPLIERS / WARP}.run();
    } else {
        set_registers<40>();
        if (warp % 4 < 2) {
            fetch_panels(self, warp % 4 == 0);
        } else if (warp % 4 == 2) {
            publish_panels(self);
        }
    }
}

__global__ void reset(tiling job)
{
    const int index = blockIdx.x * blockDim.x + threadIdx.x;

    take_turn();
    if (index == 0) {
        *job.started = 0;
    }
    if (index < job.batch.count) {
        job.batch.info[index] = 0;
    }
    if (index < job.batch.count * job.tiles) {
        job.published[index] = 0;
    }
}

} // namespace

td_status factor_blocked(td_op_call *call, factoring<float> batch, td_error *error)
{
    constexpr size_t BESIDE_STAGES = sizeof(tile_state) + 1024;
    const td_cuda_lane *lane = call->cuda;
    const int tiles = TD_DIVIDE_UP(batch.n, TILE);
    const size_t panel_bytes = tiling::panels_above(tiles) * sizeof(panel);
    const int64_t parts = TD_DIVIDE_UP(batch.count * panel_bytes, WORKSPACE_BYTES);
    const int64_t together = TD_DIVIDE_UP(batch.count, parts);
    const int room = (lane->shared_memory - STATIC_SHARED - BESIDE_STAGES) / sizeof(stage);
    tiling job = {};

    job.tiles = tiles;
    job.stages = TD_MIN(room, MOST_STAGES);
    job.tf32 = call->attributes.tf32;
    TD_TRY(call->workspace(call, &job.panels, together * panel_bytes, error));
    TD_TRY(call->workspace(call, &job.started, (1 + together * tiles) * sizeof(int), error));
    job.published = job.started + 1;
    for (int64_t first = 0; first < batch.count; first += together) {
        job.batch = batch.part(first, together);

        const int64_t tile_rows = job.batch.count * tiles;
        launch(lane, reset, {dim3(TD_DIVIDE_UP(tile_rows, TILE)), TILE}, job);
        launch(lane, factor_tile,
               {dim3(tile_rows * (tiles + 1) / 2), TILE_THREADS,
                job.stages * sizeof(stage) + BESIDE_STAGES},
               job);
    }
    return TD_OK;
}
