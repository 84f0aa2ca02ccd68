// The likeliest tokens of the outputs that head.cu has scored.
//
// A row's best k logits lie in the k tiles whose own best are highest. So each row chooses those
// tiles, each tile is made again for the rows that chose it, and each row picks among what comes.
// The order in which rows join a tile's list varies, and no result depends on it.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/scoring/gathered.cuh"
#include "kernels/step/sampling.h"

// Only the Hopper target makes tiles.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

constexpr int TILE = TD_CUDA_WIDE_FEATURES;
constexpr int ROW_WARPS = 8; // a warp takes a row

// The features that a block makes at a time, and the blocks that share a multiprocessor.
constexpr int PART = TILE / 2;
constexpr int RESIDENT_BLOCKS = 4;

#define NO_CANDIDATE (td_candidate{INT_MAX, -INFINITY})

__device__ td_candidate from_lane(td_candidate own, int lane)
{
    return {__shfl_sync(ALL_LANES, own.id, lane), __shfl_sync(ALL_LANES, own.value, lane)};
}

// The best `count` candidates that a warp has been offered. A lane holds those at its own place and
// at the place WARP further on.
struct best_list {
    static_assert(TD_TOP_STRIDE == 2 * WARP);

    int count;
    td_candidate bar; // what a candidate must rank above
    td_candidate held[2] = {NO_CANDIDATE, NO_CANDIDATE};

    // Each lane offers one.
    __device__ void offer(td_candidate own)
    {
        while (const unsigned lanes = __ballot_sync(ALL_LANES, td_ranks_above(own, bar))) {
            const int lane = __ffs(lanes) - 1;

            insert(from_lane(own, lane));
            own = threadIdx.x % WARP == lane ? NO_CANDIDATE : own;
        }
    }

    __device__ void insert(td_candidate next)
    {
        const int lane = threadIdx.x % WARP;
        const auto settle = [&](td_candidate &own, td_candidate before) {
            own = td_ranks_above(next, before) ? before : td_ranks_above(next, own) ? next : own;
        };
        const td_candidate before = from_lane(held[0], lane + WARP - 1);

        if (count > WARP) {
            const td_candidate later = from_lane(held[1], lane + WARP - 1);

            settle(held[1], lane == 0 ? before : later);
        }
        settle(held[0], lane == 0 ? next : before);

        const td_candidate last = from_lane(count > WARP ? held[1] : held[0], count - 1);
        bar = td_ranks_above(last, bar) ? last : bar;
    }

    template <typename Visit>
    __device__ void for_own(Visit visit) const
    {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (const int place = threadIdx.x % WARP + i * WARP; place < count) {
                visit(place, held[i]);
            }
        }
    }
};

// Some rows of a step, as many as `logits` has room for. A choice is a row's tile, and is numbered
// row * places + its place among that row's.
struct job {
    td_cuda_scored *scored; // from the first of these rows on, like the next two
    td_candidate *top;
    const float2 *tile_weights;
    int step_rows;
    int rows;
    int tiles;
    int places;
    int vocabulary;

    unsigned *counts; // of each tile's list, and then of the batches
    int *lists;       // [tiles, rows] of choices
    int *chosen;      // the tile of each choice
    int *batches;     // where each gathered::ROWS of a list start in `lists`
    float *logits;    // [choices, TILE]
};

__global__ __launch_bounds__(ROW_WARPS *WARP) void choose_tiles(job job)
{
    const int row = blockIdx.x * ROW_WARPS + warp_number();

    take_turn();
    if (row >= job.rows || job.scored[row].top_count == 0) {
        return;
    }

    const int wanted = job.scored[row].top_count;
    best_list best = {min(wanted, job.tiles), NO_CANDIDATE};
    const auto load = [&](int tile) {
        return tile < job.tiles
                   ? td_candidate{tile, job.tile_weights[(size_t)tile * job.step_rows + row].x}
                   : NO_CANDIDATE;
    };
    td_candidate next = load(threadIdx.x % WARP);
    for (int first = 0; first < job.tiles; first += WARP) {
        const td_candidate own = next;

        next = load(first + WARP + threadIdx.x % WARP);
        best.offer(own);
    }
    best.for_own([&](int place, td_candidate tile) {
        const int choice = row * job.places + place;
        const unsigned listed = atomicAdd(&job.counts[tile.id], 1);

        job.chosen[choice] = tile.id;
        job.lists[tile.id * job.rows + listed] = choice;
        if (listed % gathered::ROWS == 0) {
            job.batches[atomicAdd(&job.counts[job.tiles], 1)] = tile.id * job.rows + listed;
        }
    });
    if (threadIdx.x % WARP == 0) {
        job.scored[row].floor = wanted <= job.tiles ? best.bar.value : -INFINITY;
    }
}

template <typename T>
__global__ __launch_bounds__(gathered::THREADS,
                             RESIDENT_BLOCKS) void make_tiles([[maybe_unused]] job job,
                                                              [[maybe_unused]] const T *x,
                                                              [[maybe_unused]] td_weight matrix)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int PARTS = TILE / PART;

    take_turn();
    for (unsigned item = blockIdx.x; item < job.counts[job.tiles] * PARTS; item += gridDim.x) {
        const int start = job.batches[item / PARTS];
        const int tile = start / job.rows;
        const int count = job.counts[tile] - start % job.rows;
        const int first = item % PARTS * PART;
        float sums[PART / 8][4];

        gathered::multiply(
            sums, x, matrix,
            [&](int i) { return job.lists[start + min(i, count - 1)] / job.places; },
            [&](int i) { return min(tile * TILE + first + i, matrix.rows - 1); });
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (const int i = gathered::own_row() + 8 * half; i < count) {
                float *out = job.logits + (size_t)job.lists[start + i] * TILE + first;

#pragma unroll
                for (int j = 0; j < PART / 8; j++) {
                    store_as(out + 8 * j + 2 * lane_place().part,
                             make_float2(sums[j][2 * half], sums[j][2 * half + 1]));
                }
            }
        }
    }
#endif
}

__global__ __launch_bounds__(ROW_WARPS *WARP) void pick_tokens(job job)
{
    constexpr int OWN = TILE / WARP;
    const int row = blockIdx.x * ROW_WARPS + warp_number();

    take_turn();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i <= job.tiles;
         i += gridDim.x * blockDim.x) {
        job.counts[i] = 0;
    }
    if (row >= job.rows || job.scored[row].top_count == 0) {
        return;
    }

    const td_cuda_scored scored = job.scored[row];
    best_list best = {scored.top_count, {INT_MAX, scored.floor}};
    for (int place = 0; place < min(scored.top_count, job.tiles); place++) {
        const size_t choice = row * job.places + place;
        const int first = job.chosen[choice] * TILE + threadIdx.x % WARP;
        float logits[OWN];

#pragma unroll
        for (int i = 0; i < OWN; i++) {
            logits[i] = job.logits[choice * TILE + i * WARP + threadIdx.x % WARP];
        }
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const int id = first + i * WARP;

            best.offer(id < job.vocabulary ? td_candidate{id, logits[i]} : NO_CANDIDATE);
        }
    }
    best.for_own([&](int place, td_candidate token) {
        job.top[(size_t)row * TD_TOP_STRIDE + place] = {token.id, token.value - scored.best -
                                                                      scored.log_total};
    });
}

} // namespace

void td_cuda_find_top(td_cuda_call call)
{
    const td_cuda_lane *lane = call.state->lane;
    const td_cuda_memory &memory = call.state->memory;
    const td_weight matrix = td_cuda_matrix(call);
    const int tiles = td_cuda_vocabulary_tiles(&memory.shape);
    const int places = TD_MIN(call.step->scoring.top_count, tiles);
    const int at_once = TD_MIN(call.rows, TD_CUDA_HEAD_ROWS) * tiles / places;

    for (int first = 0; first < call.rows; first += at_once) {
        const int rows = TD_MIN(call.rows - first, at_once);
        const launch_shape by_rows = {dim3(TD_DIVIDE_UP(rows, ROW_WARPS)), ROW_WARPS * WARP};

        // None of the three arrays has more than a word for each tile of each row.
        static_assert(TD_CUDA_SCORING_WORDS >= 3);
        int *const words = (int *)memory.adjusted;
        const job job = {memory.scored + first,
                         call.step->results.top + (size_t)first * TD_TOP_STRIDE,
                         (const float2 *)memory.tile_weights + first,
                         call.rows,
                         rows,
                         tiles,
                         places,
                         memory.shape.vocabulary,
                         memory.tile_counts,
                         words,
                         words + tiles * rows,
                         words + 2 * tiles * rows,
                         memory.logits};

        launch(lane, choose_tiles, by_rows, job);
        with_narrow_type(memory.shape.dtype, [&](auto type) {
            using T = decltype(type);

            launch(lane, make_tiles<T>,
                   {dim3(RESIDENT_BLOCKS * lane->multiprocessors), gathered::THREADS}, job,
                   (const T *)memory.normed + (size_t)first * matrix.columns, matrix);
        });
        launch(lane, pick_tokens, by_rows, job);
    }
}
