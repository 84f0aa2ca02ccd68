// The ring of streamed.cu: its place in shared memory, the formats of its weights, and their
// feeding.
#ifndef TD_CUDA_STREAMED_RING_CUH
#define TD_CUDA_STREAMED_RING_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/products/codes.cuh"
#include "kernels/cuda/step/products/depth_split.cuh"
#include "kernels/cuda/step/sink.cuh"

namespace streaming
{

constexpr int WARPS = STREAMED_SHARES;
constexpr int FEEDING_WARP = WARPS;
constexpr int SINKING_WARP = WARPS + 1;
constexpr int THREADS = (WARPS + 2) * WARP;
constexpr int RUN = STREAMED_RUN * CHUNK; // columns
constexpr int TILE = 16;
constexpr int MAX_ROWS = 16; // of a block
constexpr int FEWEST_STAGES = 2;
constexpr int MAX_STAGES = 12;
constexpr int X_STAGES = 4; // where a block cannot hold all of x
constexpr int NORMED_ROWS = 2;
constexpr int MAX_SWEEPS = 4; // of a row that a block norms

constexpr int RING = 111 << 10; // bytes of a block's shared memory
constexpr int SHORTER_RING = 96 << 10;

// One run of one row, of 16-bit values.
constexpr int LINE_BYTES = RUN * sizeof(half);

static_assert(WARPS == NORM_WARPS, "the multiplying warps take the norm");
static_assert(RUN == hopper::DEPTH, "a run is one box deep");

static_assert(TILE == TD_TILE_FEATURES, "a quantized tile lies in one piece");

// So many make a stage of about the same size in every format.
__host__ __device__ inline int stage_rounds_of(td_weight_format format)
{
    return format == TD_PLAIN ? 1 : 16 / td_code_bits(format);
}

// A round is one run for each share, and a stage is some rounds of one tile. Shared memory holds
// the stages, then each share's runs of x, and then the sums of two tiles, as [2, WARPS, rows,
// TILE].
struct layout {
    int rows;
    int tiles;
    int block_tiles;
    int depth;
    int shares;
    int rounds;
    td_weight_format format;
    int run_bytes; // of a tile
    int stage_rounds;
    int stages;
    int stage_bytes;
    int x_stages;   // runs that a share holds: all of them, or X_STAGES
    int x_bytes;    // of each of those
    int sums_bytes; // of one warp's, for one tile
    int block_rows; // the most that a block takes

    __host__ __device__ int x_offset(int share) const
    {
        return stages * stage_bytes + share * x_stages * x_bytes;
    }

    __host__ __device__ int sums_offset(int turn, int warp) const
    {
        return x_offset(shares) + (turn * WARPS + warp) * sums_bytes;
    }
};

struct arguments : layout {
    const void *matrix;
    const void *x;
    bool fuses_norm;
    row_norm norm;
    const td_step_entry *outputs; // in the head
    td_candidate *bests;          // in a head that is sampled from: [rows, blocks]
    sink_target sink;
};

// What one block takes.
struct extent {
    int first_row;
    int rows;
    int first_tile;
    int tiles;

    __device__ explicit extent(const layout &plan)
        : first_row(blockIdx.y * plan.block_rows),
          rows(min(plan.rows - first_row, plan.block_rows)),
          first_tile(blockIdx.x * plan.block_tiles),
          tiles(min(plan.tiles - first_tile, plan.block_tiles))
    {
    }
};

// A lane's part of one chunk of eight swizzled lines. At `address` is packet lane / 8 of line
// lane % 8.
__device__ inline uint4 read_chunk(uint32_t address, int chunk, int offset)
{
    return load_fragments(__cvta_shared_to_generic((address ^ chunk * LINE_BYTES / 2) + offset));
}

// A stage of plain weights is [shares, TILE] lines, in the copy engine's swizzle.
struct plain_weights {
    static constexpr int FIRST_FETCHES = 2;

    // By a warp, each lane of which arrives at `filled` unless the copy engine does the work.
    __device__ static void fetch(char *stage, [[maybe_unused]] const CUtensorMap &map,
                                 const arguments &call, int feature, int round, barrier &filled)
    {
        const int lane = threadIdx.x % WARP;

#if __CUDA_ARCH__ >= 900
        if (lane == 0) {
            filled.expect(call.stage_bytes);
            hopper::fetch_runs(stage, map, feature, round * call.shares, filled, evict_first());
        }
#else
        const half *from = (const half *)call.matrix + (size_t)(feature + lane / 8) * call.depth +
                           round * call.shares * RUN + lane % 8 * 8;

        for (int run = 0; run < min(call.shares, call.depth / RUN - round * call.shares); run++) {
#pragma unroll
            for (int first = 0; first < TILE; first += 4) {
                const int row = first + lane / 8;

                start_copy(stage + (run * TILE + row) * LINE_BYTES +
                               (lane % 8 ^ row % 8) * sizeof(uint4),
                           from + first * call.depth + run * RUN, evict_first());
            }
        }
        filled.arrive_after_copies();
#endif
    }

    __device__ static int offset_of(int warp)
    {
        const int row = threadIdx.x % 8;

        return (warp * TILE + row) * LINE_BYTES + (threadIdx.x % WARP / 8 ^ row) * sizeof(uint4);
    }

    // `address` is the stage's plus offset_of. This gives eight features of a chunk.
    __device__ static uint4 read(uint32_t address, int chunk, int half_tile)
    {
        return read_chunk(address, chunk, half_tile * 8 * LINE_BYTES);
    }
};

// A stage of quantized weights is a piece of their tile, as it lies in memory.
struct quantized_weights {
    static constexpr int FIRST_FETCHES = 1;

    __device__ static void fetch(char *stage, const CUtensorMap &, const arguments &call,
                                 int feature, int round, barrier &filled)
    {
        const int first = round * call.shares;
        const int bytes =
            min(call.stage_rounds * call.shares, call.depth / RUN - first) * call.run_bytes;
        const char *from = (const char *)call.matrix +
                           ((size_t)feature / TILE * (call.depth / RUN) + first) * call.run_bytes;

#if __CUDA_ARCH__ >= 900
        if (threadIdx.x % WARP == 0) {
            filled.expect(bytes);
            hopper::fetch_bytes(stage, from, bytes, filled, evict_first());
        }
#else
        for (int i = threadIdx.x % WARP * sizeof(uint4); i < bytes; i += WARP * sizeof(uint4)) {
            start_copy(stage + i, from + i, evict_first());
        }
        filled.arrive_after_copies();
#endif
    }
};

// The same, where each weight is rounded to 16 bits, as in the products of more rows.
struct widened_weights : quantized_weights {
};

struct barriers {
    barrier filled[MAX_STAGES];
    barrier drained[MAX_STAGES];
    barrier summed[2];
    barrier sunk[2];

    // By the whole block.
    __device__ void open(const layout &plan)
    {
#if __CUDA_ARCH__ >= 900
        constexpr int FEEDERS = 1;
#else
        constexpr int FEEDERS = WARP;
#endif

        if (threadIdx.x < MAX_STAGES) {
            filled[threadIdx.x].init(FEEDERS);
            drained[threadIdx.x].init(plan.shares);
            if (threadIdx.x < 2) {
                summed[threadIdx.x].init(plan.shares);
                sunk[threadIdx.x].init(1);
            }
#if __CUDA_ARCH__ >= 900
            barrier::publish();
#endif
        }
        __syncthreads();
    }
};

__device__ inline void arrive_as_warp(barrier &at)
{
    __syncwarp();
    if (threadIdx.x % WARP == 0) {
        at.arrive();
    }
}

// ---- Feeding ----

#if __CUDA_ARCH__ >= 900
constexpr bool STARTS_EARLY = true;
#else
constexpr bool STARTS_EARLY = false;
#endif

// While the previous kernel runs, it has only FIRST_FETCHES stages on their way. More would only
// lengthen the queues that that kernel's loads must pass.
template <typename Weights>
__device__ inline void feed(const CUtensorMap &map, const arguments &call, char *stages,
                            barriers &ring)
{
    const extent own(call);
    cursor at;

#pragma unroll 1
    for (int tile = own.first_tile; tile < own.first_tile + own.tiles; tile++) {
#pragma unroll 1
        for (int round = 0; round < call.rounds;
             round += call.stage_rounds, at.advance(call.stages)) {
            if (at.lap > 0) {
                ring.drained[at.stage].wait(at.lap - 1);
            } else if (STARTS_EARLY && at.stage >= Weights::FIRST_FETCHES) {
                ring.filled[at.stage - Weights::FIRST_FETCHES].wait();
            }
            Weights::fetch(stages + at.stage * call.stage_bytes, map, call, tile * TILE, round,
                           ring.filled[at.stage]);
        }
    }
    wait_for_copies();
}

} // namespace streaming

#endif
