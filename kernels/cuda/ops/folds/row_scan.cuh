// Running totals along rows, in tiles that threads hold in registers. A row that a block or a
// cluster can hold is read once. A longer one is read twice, first for its tiles' totals.
#ifndef TD_CUDA_OPS_FOLDS_ROW_SCAN_CUH
#define TD_CUDA_OPS_FOLDS_ROW_SCAN_CUH

#include "kernels/cuda/ops/folds/running.cuh"

namespace
{

constexpr int HELD = 4; // packets of a row, by each thread

// Those of the output are 16 bytes.
template <typename Folder>
constexpr int row_packet = 16 / sizeof(typename Folder::output);

// How a tile finds the total of those before it in its row.
enum class earlier {
    NONE,
    SENT,    // by the cluster's other blocks
    LISTED,  // in `totals`, each tile's own
    RUNNING, // in `totals`, as running totals
};

constexpr int TILE_THREADS = 128; // where a row has several tiles, and the cluster has room

// Up to so many tiles can each add up those before them.
constexpr int MOST_LISTED = 2048;

struct tile_plan {
    int64_t rows;
    int64_t size;
    int lanes; // a tile's threads: the whole block, or a power of two up to a warp
    divisor tiles;
    earlier source;
    unsigned first_blocks; // about those that start before the totals are found
    void *totals;          // [rows, tiles]
    lookahead ahead;
};

// A thread's packets. Those of a warp are neighbours, and its lanes take them in turn.
template <typename Folder>
struct tile_share {
    using T = typename Folder::element;
    using Total = typename Folder::total;
    static constexpr int N = row_packet<Folder>;
    using Bits = std::conditional_t<N * sizeof(T) == 16, uint4,
                                    std::conditional_t<N * sizeof(T) == 8, uint2, uint16_t>>;

    Bits bits[HELD] = {};
    int width; // the lanes of a warp that share a tile
    int warp;
    int tile;
    int64_t index; // of the first packet, in the tensor
    int begin;     // the row's ends, from there
    int end;
    const T *x;

    __device__ tile_share(const fold_job &job, const tile_plan &plan, unsigned block)
    {
        const bool is_block = plan.lanes > WARP;
        const int tile_size = plan.lanes * HELD * N;

        width = min(plan.lanes, WARP);
        warp = is_block ? threadIdx.x / WARP : 0;
        tile = block % plan.tiles;

        const int64_t row = is_block ? block / plan.tiles : thread_index() >> (31 - __clz(width));
        const int64_t start = row * plan.size;
        const int own = (warp * WARP * HELD + (threadIdx.x & (width - 1))) * N;
        const int64_t first = int64_t(tile) * tile_size + own - (start & (N - 1)); // in the row

        index = start + first;
        begin = pinned(int(max(-first, int64_t(0))));
        end = pinned(row < plan.rows ? int(min(plan.size - first, int64_t(tile_size))) : 0);
        x = pinned(static_cast<const T *>(job.x) + index);
    }

    __device__ int place(int i) const
    {
        return i * width * N;
    }

    __device__ bool is_whole(int i) const
    {
        return place(i) >= begin && place(i) + N <= end;
    }

    // It bypasses L1, which may have old lines before the wait.
    __device__ void load()
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (place(i) < end) {
                bits[i] = __ldcg(reinterpret_cast<const Bits *>(x + place(i)));
            }
        }
    }

    // Makes what lies beyond the row's ends neutral.
    __device__ void trim()
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (!is_whole(i)) {
                bits[i] =
                    keep_between(bits[i], begin - place(i), end - place(i), Folder::neutral());
            }
        }
    }

    __device__ Total total_of(const fold_job &job, int i) const
    {
        T values[N];

        memcpy(values, &bits[i], sizeof values);

        Total total = job.value_of<Total>(values[0]);

#pragma unroll
        for (int j = 1; j < N; j++) {
            total = Folder{&job}.add(total, values[j]);
        }
        return total;
    }

    // Writes a packet's running totals, which go on from `total`.
    __device__ void store(const fold_job &job, int i, Total total)
    {
        using Out = typename Folder::output;

        Out *out = static_cast<Out *>(job.out.data) + index + place(i);
        T values[N];
        Out totals[N];

        if constexpr (is_real<T> && sizeof(T) < 8) {
            // Or the compiler would keep the widened values, for which it has no room.
            asm volatile("" : "+r"(bits[i].x), "+r"(bits[i].y), "+r"(bits[i].z), "+r"(bits[i].w));
        }
        memcpy(values, &bits[i], sizeof values);
#pragma unroll
        for (int j = 0; j < N; j++) {
            total = Folder{&job}.add(total, values[j]);
            totals[j] = rounded<Out>(total);
        }
        if (is_whole(i)) {
            uint4 stored;

            memcpy(&stored, totals, sizeof stored);
            return store_bits(out, stored);
        }
#pragma unroll
        for (int j = 0; j < N; j++) {
            if (place(i) + j >= begin && place(i) + j < end) {
                out[j] = totals[j];
            }
        }
    }
};

// It serves once in a kernel.
template <typename Folder, typename Total>
__device__ inline Total total_of_block(Total own)
{
    __shared__ Total of_warps[MOST_THREADS / WARP];

    own = merge_lanes<Folder>(own);
    if (threadIdx.x % WARP == 0) {
        of_warps[threadIdx.x / WARP] = own;
    }
    __syncthreads();
    return scan_warps<Folder>(of_warps, 1, blockDim.x / WARP, 0).total;
}

// It goes backwards, so that L2 is left with the tiles that are scanned first.
template <typename Folder>
__global__ void __launch_bounds__(OP_THREADS)
    total_tiles(const __grid_constant__ fold_job job, const __grid_constant__ tile_plan plan)
{
    const unsigned block = gridDim.x - 1 - blockIdx.x;
    tile_share<Folder> share(job, plan, block);
    typename Folder::total total = Folder::empty();

    plan.ahead.ask_early(job.x);
    take_turn();
    share.load();
    share.trim();
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        total = Folder::merge(total, share.total_of(job, i));
    }
    total = total_of_block<Folder>(total);
    if (threadIdx.x == 0) {
        static_cast<typename Folder::total *>(plan.totals)[block] = total;
    }
}

// The total of the tiles before this one, or the thread's part of it if they are listed.
template <typename Folder, typename Total = typename Folder::total>
__device__ inline Total read_earlier(const tile_plan &plan, int tile)
{
    const Total *totals = static_cast<const Total *>(plan.totals) + blockIdx.x - tile;
    Total before = Folder::empty();

    take_turn();
    if (plan.source == earlier::RUNNING) {
        return tile > 0 ? totals[tile - 1] : before;
    }
#pragma unroll 4
    for (int other = threadIdx.x; other < tile; other += plan.lanes) {
        before = Folder::merge(before, totals[other]);
    }
    return before;
}

template <typename Folder>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    scan_rows(const __grid_constant__ fold_job job, const __grid_constant__ tile_plan plan)
{
    using Total = typename Folder::total;

    __shared__ Total of_warps[MOST_THREADS / WARP];
    __shared__ inbox<Total, MAX_CLUSTER> of_tiles;
    tile_share<Folder> share(job, plan, blockIdx.x);
    running<Total> scans[HELD];
    running<Total> block = {Folder::empty(), {}};
    Total before = Folder::empty();

    if (plan.source == earlier::SENT) {
        of_tiles.open(share.tile);
    }

    // The launch that found the totals has already waited for x.
    plan.ahead.ask_for_later(job.x);
    if (!plan.totals) {
        plan.ahead.ask_early(job.x);
        take_turn();
    }
    share.load();

    // The first blocks work while they wait for the totals. Later ones read them beside x.
    const bool is_first = blockIdx.x < plan.first_blocks;

    if (plan.totals && !is_first) {
        before = read_earlier<Folder>(plan, share.tile);
    }
    share.trim();
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        scans[i] = {Folder::empty(), share.total_of(job, i)};
    }
    scan_lanes<Folder>(scans, 1, share.width);
#pragma unroll
    for (int i = 1; i < HELD; i++) {
        scans[i].before = Folder::merge(scans[i - 1].total, scans[i].before);
        scans[i].total = Folder::merge(scans[i - 1].total, scans[i].total);
    }
    if (plan.lanes > WARP) {
        if (threadIdx.x % WARP == 0) {
            of_warps[share.warp] = scans[HELD - 1].total;
        }
        __syncthreads();
        block = scan_warps<Folder>(of_warps, 1, plan.lanes / WARP, share.warp);
    }
    if (plan.source == earlier::SENT) {
        if (int(threadIdx.x) > share.tile && threadIdx.x < plan.tiles.value) {
            of_tiles.send(threadIdx.x, share.tile, block.total);
        }
        before = scan_warps<Folder>(of_tiles.wait(), 1, share.tile, 0).total;
    } else if (plan.totals) {
        before = is_first ? read_earlier<Folder>(plan, share.tile) : before;
        before = plan.source == earlier::LISTED ? total_of_block<Folder>(before) : before;
    }
    before = Folder::merge(before, block.before);
#pragma unroll
    for (int i = 0; i < HELD && share.place(i) < share.end; i++) {
        share.store(job, i, Folder::merge(before, scans[i].before));
    }
}

tile_plan plan_tiles(const td_cuda_lane *lane, int64_t rows, int64_t size, int packet_length)
{
    const int64_t lanes = TD_DIVIDE_UP(packets_touched(size, packet_length), HELD);
    const int most_sent = most_in_cluster(lane);
    int64_t tiles = lanes <= OP_THREADS ? 1 : TD_DIVIDE_UP(lanes, TILE_THREADS);
    tile_plan plan = {};

    if (lanes <= most_sent * MOST_THREADS) {
        tiles = TD_MIN(tiles, most_sent);
        plan.source = tiles > 1 ? earlier::SENT : earlier::NONE;
    } else {
        plan.source = tiles <= MOST_LISTED ? earlier::LISTED : earlier::RUNNING;
    }
    plan.first_blocks = unsigned(enough_threads(lane) / TILE_THREADS);
    plan.rows = rows;
    plan.size = size;
    plan.tiles = unsigned(tiles);
    plan.lanes = lanes > WARP ? int(TD_ROUND_UP(TD_DIVIDE_UP(lanes, tiles), WARP))
                              : power_of_two_for(TD_MAX(lanes, 2), WARP);
    return plan;
}

template <typename Folder>
td_status launch_rows(td_op_call *call, const fold_job &job, int64_t rows, int64_t size,
                      td_error *error)
{
    using Total = typename Folder::total;

    tile_plan plan = plan_tiles(call->cuda, rows, size, row_packet<Folder>);
    const int threads = plan.lanes > WARP ? plan.lanes : 4 * WARP;
    const unsigned blocks = unsigned(TD_DIVIDE_UP(rows * plan.tiles.value * plan.lanes, threads));
    const int64_t packets = rows * size * sizeof(typename Folder::element) / 16;
    const lookahead ahead(packets, blocks);

    if (plan.source == earlier::LISTED || plan.source == earlier::RUNNING) {
        TD_TRY(call->workspace(call, &plan.totals, blocks * sizeof(Total), error));
        plan.ahead = packets <= lookahead::EARLY ? ahead : lookahead();
        launch(call->cuda, total_tiles<Folder>, {blocks, threads}, job, plan);
    }
    if (plan.source == earlier::RUNNING) {
        fold_job of_totals = job;

        of_totals.x = plan.totals;
        TD_TRY(call->workspace(call, &plan.totals, blocks * sizeof(Total), error));
        of_totals.out.data = plan.totals;
        TD_TRY(launch_rows<typename Folder::of_totals>(call, of_totals, rows, plan.tiles.value,
                                                       error));
    }
    plan.ahead = ahead;
    launch(call->cuda, scan_rows<Folder>,
           {blocks, threads, 0, plan.source == earlier::SENT ? plan.tiles.value : 1}, job, plan);
    return TD_OK;
}

} // namespace

#endif
