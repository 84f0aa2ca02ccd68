// A whole linear op for a few rows and a matrix of any size: norm, product, bias and sink.
//
// Such a product takes the time to read its weights, so memory must not idle between kernels. A
// block fills its shared memory with weights, and asks L2 for the rest, while the previous kernel
// runs. It takes less than half of a multiprocessor, so that the next kernel can do the same.
//
// A block has up to four tiles of sixteen features, and each warp a share of the depth. A warp has
// rings of its own for the weights and for x, so warps meet only to add their sums.
#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/step/depth_split.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"

namespace
{

constexpr int WARPS = STREAMED_SHARES;
constexpr int THREADS = WARPS * WARP;
constexpr int RUN = STREAMED_RUN * CHUNK; // columns
constexpr int TILE = 16;
constexpr int MAX_TILES = TD_CUDA_STREAMED_FEATURES / TILE;
constexpr int MAX_STAGES = 8;
constexpr int MAX_ROWS = 32; // of a block
constexpr int SUM_STRIDE = TD_CUDA_STREAMED_FEATURES + 4;

// A block norms this many sweeps of rows at once, and at most so many times.
constexpr int NORM_HELD = 4;
constexpr int MAX_NORM_TURNS = 4;

static_assert(WARPS == NORM_WARPS, "the whole block takes the norm");

// One run of one row, of 16-bit values. Odd lines have their halves swapped, so that the chunks of
// two lines lie in different banks.
struct line {
    uint4 packets[RUN / 8];

    __device__ uint4 &at(int row, int packet)
    {
        return this[row].packets[packet ^ (row % 2 * 4)];
    }
};

struct layout {
    int rows;
    int features;
    int depth;
    int block_features;
    int stages;     // of a warp's ring of weights
    int x_stages;   // of its ring of x
    int x_lines;    // of each of those
    int warp_bytes; // both rings, and later the warp's sums
    int prefetched; // bytes of each row that L2 is asked for, beyond those in the ring
    int evicts;
};

struct arguments : layout {
    const void *matrix;
    const void *x;
    bool fuses_norm;
    row_norm norm;
    const td_step_entry *outputs; // in the head
    td_candidate *tile_bests;     // in a head that is sampled from
    sink_target sink;
};

// A format of weights says how a stage, which is one run of one tile, is fetched and multiplied.
template <typename T>
struct plain_weights {
    static constexpr int STAGE_BYTES = TILE * sizeof(line);

    const T *own; // the lane's first packet
    int depth;
    int features;
    uint64_t policy;

    __device__ plain_weights(const arguments &call, int first_feature, int count, int warp)
        : depth(call.depth), features(count)
    {
        const int lane = threadIdx.x % WARP;

        own = (const T *)call.matrix + (size_t)(first_feature + lane / 8) * depth + warp * RUN +
              lane % 8 * 8;
        policy = evict_first();
        if (!call.evicts) {
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
        }
    }

    // `run` counts the warp's own. A line past the block's features keeps its old bytes.
    __device__ void fetch(char *stage, int run, int tile) const
    {
        const int lane = threadIdx.x % WARP;
        const T *from = own + tile * TILE * depth + run * (WARPS * RUN);

#pragma unroll
        for (int first = 0; first < TILE; first += 4) {
            if (tile * TILE + first + lane / 8 < features) {
                start_copy(&((line *)stage)->at(first + lane / 8, lane % 8), from + first * depth,
                           policy);
            }
        }
    }

    template <int ROW_TILES>
    __device__ static void multiply(float (&sums)[ROW_TILES][4], char *stage,
                                    const uint4 (&x)[STREAMED_RUN][ROW_TILES])
    {
        const lane_place lane;

#pragma unroll
        for (int c = 0; c < STREAMED_RUN; c++) {
            const uint4 upper = ((line *)stage)->at(lane.line, 4 * c + lane.part);
            const uint4 lower = ((line *)stage)->at(lane.line + 8, 4 * c + lane.part);

#pragma unroll
            for (int r = 0; r < ROW_TILES; r++) {
                multiply_chunk<T>(sums[r], upper, lower, x[c][r]);
            }
        }
    }

    __device__ static void prefetch_rest(const arguments &call, int feature, int column)
    {
        const int bytes = min((call.depth - column) * (int)sizeof(T), call.prefetched);

        if (bytes > 0) {
            prefetch_run((const T *)call.matrix + (size_t)feature * call.depth + column, bytes);
        }
    }
};

template <int LATER = MAX_STAGES - 1>
__device__ inline void wait_for_copies_but(int later)
{
    if constexpr (LATER == 0) {
        wait_for_copies();
    } else if (later == LATER) {
        wait_for_copies<LATER>();
    } else {
        wait_for_copies_but<LATER - 1>(later);
    }
}

// A warp's way through its share: each of its runs, and in that each tile.
template <typename T, typename Weights>
class warp_stream
{
    const arguments &call;
    const Weights weights;
    char *const ring;
    line *const inputs;
    const T *const x; // the lane's first packet
    const int rows;
    const int tiles;
    const int runs;
    int fetched_run = 0;
    int fetched_tile = 0;

    __device__ void fetch_weights(int stage)
    {
        if (fetched_run < runs) {
            weights.fetch(ring + stage * Weights::STAGE_BYTES, fetched_run, fetched_tile);
            if (++fetched_tile == tiles) {
                fetched_tile = 0;
                fetched_run++;
            }
        }
    }

    __device__ void fetch_inputs(int stage, int run) const
    {
        const int lane = threadIdx.x % WARP;

#pragma unroll 1
        for (int row = lane / 8; row < rows && run < runs; row += 4) {
            start_copy(&(inputs + stage * call.x_lines)->at(row, lane % 8),
                       x + row * call.depth + run * (WARPS * RUN));
        }
    }

  public:
    __device__ static line *inputs_of(const arguments &call, char *shared, int warp)
    {
        return (line *)(shared + warp * call.warp_bytes + call.stages * Weights::STAGE_BYTES);
    }

    __device__ warp_stream(const arguments &whole, char *shared, int warp, int first_row,
                           int row_count, int first_feature, int features)
        : call(whole), weights(whole, first_feature, features, warp),
          ring(shared + warp * whole.warp_bytes), inputs(inputs_of(whole, shared, warp)),
          x((const T *)whole.x + (size_t)first_row * whole.depth + warp * RUN +
            threadIdx.x % 8 * 8),
          rows(row_count), tiles(TD_DIVIDE_UP(features, TILE)),
          runs(TD_DIVIDE_UP(whole.depth / RUN - warp, WARPS))
    {
    }

    __device__ void fill_with_weights()
    {
#pragma unroll 1
        for (int stage = 0; stage < call.stages; stage++) {
            fetch_weights(stage);
        }
    }

    __device__ void fill_with_inputs() const
    {
#pragma unroll 1
        for (int stage = 0; stage < call.x_stages; stage++) {
            fetch_inputs(stage, stage);
        }
    }

    // A stage is refilled as soon as it has been read. The ring of x is long enough for a run's
    // inputs to be asked for no later than its weights.
    template <int ROW_TILES>
    __device__ void multiply(float (&sums)[MAX_TILES][ROW_TILES][4])
    {
        const lane_place lane;
        int stage = 0;

        wait_for_copies();
#pragma unroll 1
        for (int run = 0, x_stage = 0; run < runs; run++) {
            uint4 fragments[STREAMED_RUN][ROW_TILES];

#pragma unroll
            for (int tile = 0; tile < MAX_TILES; tile++) {
                if (tile == tiles) {
                    break;
                }
                wait_for_copies_but(call.stages - 1);
                __syncwarp();
#pragma unroll
                for (int i = 0; i < STREAMED_RUN * ROW_TILES && tile == 0; i++) {
                    fragments[i % 2][i / 2] =
                        (inputs + x_stage * call.x_lines)
                            ->at(min(i / 2 * 8 + lane.line, rows - 1), i % 2 * 4 + lane.part);
                }
                Weights::multiply(sums[tile], ring + stage * Weights::STAGE_BYTES, fragments);
                __syncwarp();
                fetch_weights(stage);
                if (tile == 0) {
                    fetch_inputs(x_stage, run + call.x_stages);
                }
                commit_copies();
                stage = stage + 1 == call.stages ? 0 : stage + 1;
            }
            x_stage = x_stage + 1 == call.x_stages ? 0 : x_stage + 1;
        }
    }

    // As [rows, SUM_STRIDE], in place of the rings.
    template <int ROW_TILES>
    __device__ void leave(const float (&sums)[MAX_TILES][ROW_TILES][4]) const
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES; i++) {
            const int row = i / 2 * 8 + 2 * lane.part + i % 2;

#pragma unroll
            for (int f = 0; f < 2 * MAX_TILES && row < rows; f++) {
                ((float *)ring)[row * SUM_STRIDE + 8 * f + lane.line] =
                    sums[f / 2][i / 2][f % 2 * 2 + i % 2];
            }
        }
    }
};

// Waits for the previous kernel, and norms the rows into the rings of x, which hold them whole.
template <typename T, typename Stream, int SWEEPS>
__device__ inline void wait_and_norm(const arguments &call, char *shared)
{
    constexpr int AT_ONCE = NORM_HELD / SWEEPS;
    __shared__ float2 parts[2][NORM_HELD][NORM_WARPS];
    const block_norm<SWEEPS> norm(call.norm);
    int sources[AT_ONCE];

    const auto find_sources = [&](int first) {
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            sources[i] = first + i >= call.rows ? -1
                         : call.outputs ? max(read_early(&call.outputs[first + i].output), 0)
                                        : first + i;
        }
    };
    find_sources(0);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int first = 0; first < call.rows; first += AT_ONCE) {
        norm.apply(sources, parts[first / AT_ONCE % 2], [&](int i, int column, float4 values) {
            const int run = column / RUN;
            line *stage = Stream::inputs_of(call, shared, run % WARPS) + run / WARPS * call.x_lines;

            store_as((T *)&stage->at(first + i, column % RUN / 8) + column % 8, values);
        });
        find_sources(first + AT_ONCE);
    }
    __syncthreads();
}

// Few registers leave room for an attention's block beside two of these.
template <typename T, typename Weights, int ROW_TILES>
__global__ __launch_bounds__(THREADS, ROW_TILES == 1 ? 4
                                      : ROW_TILES == 2
                                          ? 3
                                          : 2) void streamed(const __grid_constant__ arguments call)
{
    using stream = warp_stream<T, Weights>;
    extern __shared__ __align__(128) char shared[];
    __shared__ ptrdiff_t first_keys[8 * ROW_TILES];

    const int first_row = blockIdx.y * MAX_ROWS;
    const int rows = min(call.rows - first_row, MAX_ROWS);
    const int first_feature = blockIdx.x * call.block_features;
    const int features = min(call.features - first_feature, call.block_features);
    stream share(call, shared, warp_number(), first_row, rows, first_feature, features);

    release_next_kernel();
    share.fill_with_weights();
    if (threadIdx.x < features) {
        Weights::prefetch_rest(call, first_feature + threadIdx.x,
                               call.stages / TD_DIVIDE_UP(features, TILE) * WARPS * RUN);
    }

    // Sixteen threads take a row to the sink, each with four features.
    const int column = threadIdx.x % 16 * 4;
    const feature_sink<T, float4> sink(call.sink, first_feature + min(column, features - 4));
    if (threadIdx.x < rows) {
        first_keys[threadIdx.x] = call.sink.first_key(first_row + threadIdx.x);
    }
    if (ROW_TILES > 1 || !call.fuses_norm) {
        wait_for_previous_kernel();
        share.fill_with_inputs();
    } else if (call.depth <= NORM_SWEEP) {
        wait_and_norm<T, stream, 1>(call, shared);
    } else if (call.depth <= 2 * NORM_SWEEP) {
        wait_and_norm<T, stream, 2>(call, shared);
    } else {
        wait_and_norm<T, stream, NORM_HELD>(call, shared);
    }

    float sums[MAX_TILES][ROW_TILES][4] = {};
    share.multiply(sums);
    share.leave(sums);
    __syncthreads();

    for (int first = threadIdx.x / WARP * 2; first < rows; first += THREADS / 16) {
        const int row = min(first + threadIdx.x / 16 % 2, rows - 1);
        const bool sinks = first + threadIdx.x / 16 % 2 < rows && column < features;
        float4 sum = {};

#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            sum = sum + *(const float4 *)((const float *)(shared + warp * call.warp_bytes) +
                                          row * SUM_STRIDE + column);
        }
        if (sinks) {
            sink.put(call.sink, first_row + row, first_keys[row], sum);
        }
        if (call.tile_bests) {
            best_logit logits;

#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int id = first_feature + column + i;

                logits.see(id, (&sum.x)[i], id < call.sink.shape.sampled_vocabulary);
            }

            const td_candidate best = logits.across(16);
            if (sinks && column == 0) {
                call.tile_bests[(size_t)(first_row + row) * gridDim.x + blockIdx.x] = best;
            }
        }
    }
}

// What a block may take: with dependent launch, less than half of a multiprocessor's.
int shared_budget(const td_cuda_lane *lane)
{
    return lane->dependent_launch ? tune("T_RING", 100) << 10
                                  : TD_MIN((int)lane->shared_memory - STATIC_SHARED, 80 << 10);
}

// Equal blocks of at most four tiles, in whole waves. A head's tiles have a fixed size.
int block_features_of(td_cuda_call call)
{
    const int features = td_cuda_matrix(call).rows;
    const int wave = call.state->lane->multiprocessors;
    const int most = tune("T_MOST", TD_CUDA_STREAMED_FEATURES);
    const int blocks = TD_ROUND_UP(TD_DIVIDE_UP(features, most), wave);
    const int unit = tune("T_UNIT", 4);

    return call.op->kind == TD_STEP_HEAD ? TD_CUDA_STREAMED_FEATURES
                                         : TD_ROUND_UP(TD_DIVIDE_UP(features, blocks), unit);
}

// The longest ring of weights that fits. It has no stages if none does.
layout layout_of(td_cuda_call call, bool fuses_norm)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int runs = TD_DIVIDE_UP(matrix.columns, WARPS * RUN);
    const int budget = (call.op->kind == TD_STEP_HEAD ? tune("T_HEAD_RING", 72) << 10
                                                      : shared_budget(call.state->lane)) /
                       WARPS;
    layout plan = {};

    plan.rows = call.rows;
    plan.features = matrix.rows;
    plan.depth = matrix.columns;
    plan.block_features = block_features_of(call);

    const int tiles = TD_DIVIDE_UP(plan.block_features, TILE);

    // The last block may have only one tile.
    const int fewest_tiles = TD_DIVIDE_UP((matrix.rows - 1) % plan.block_features + 1, TILE);
    const auto bytes_with = [&](int x_stages) {
        return plan.stages * plain_weights<half>::STAGE_BYTES +
               x_stages * plan.x_lines * (int)sizeof(line);
    };

    plan.x_lines = TD_MIN(call.rows, MAX_ROWS);
    for (plan.stages = TD_MIN(runs * tiles, MAX_STAGES); plan.stages > 0; plan.stages--) {
        plan.x_stages = fuses_norm ? runs : TD_MIN(TD_DIVIDE_UP(plan.stages, fewest_tiles), runs);
        if (bytes_with(plan.x_stages) <= budget) {
            break;
        }
    }
    while (plan.x_stages < runs && bytes_with(plan.x_stages + 1) <= budget) {
        plan.x_stages++;
    }
    plan.warp_bytes = TD_ROUND_UP(
        TD_MAX(bytes_with(plan.x_stages), plan.x_lines * SUM_STRIDE * (int)sizeof(float)),
        (int)sizeof(line));
    plan.prefetched = (tune(call.op->kind == TD_STEP_HEAD ? "T_HEAD_L2" : "T_L2", 160) << 10) /
                      plan.block_features / 256 * 256;
    plan.evicts = tune("T_EVICT", 1);
    return plan;
}

} // namespace

// Every block repeats the norm, so with more rows a kernel of its own costs less.
bool td_cuda_streamed_can_norm(td_cuda_call call)
{
    const int sweeps = TD_DIVIDE_UP(td_cuda_matrix(call).columns, NORM_SWEEP);
    const int at_once = sweeps <= 2 ? NORM_HELD / sweeps : 1;
    const int turns = call.op->kind == TD_STEP_HEAD ? tune("T_HEAD_TURNS", 0) : tune("T_TURNS", 2);

    return call.rows <= 8 && sweeps <= NORM_HELD &&
           call.rows <= TD_MIN(turns, MAX_NORM_TURNS) * at_once && layout_of(call, true).stages > 0;
}

void td_cuda_streamed_product(td_cuda_call call)
{
    const layout plan = layout_of(call, call.fuses_norm);
    const bool is_head = call.op->kind == TD_STEP_HEAD;
    const arguments all = {
        plan,
        td_cuda_matrix(call).data,
        td_cuda_operand(call),
        call.fuses_norm,
        call.fuses_norm ? row_norm(call) : row_norm{},
        td_cuda_outputs(call),
        is_head ? call.state->memory.tile_bests : nullptr,
        sink_target(call),
    };
    const dim3 blocks(TD_DIVIDE_UP(plan.features, plan.block_features),
                      TD_DIVIDE_UP(call.rows, MAX_ROWS));

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const auto kernel = call.rows <= 8    ? streamed<T, plain_weights<T>, 1>
                            : call.rows <= 16 ? streamed<T, plain_weights<T>, 2>
                                              : streamed<T, plain_weights<T>, MAX_ROWS / 8>;

        launch(call.state->lane, kernel, {blocks, THREADS, size_t(WARPS * plan.warp_bytes)}, all);
    });
}
