// A whole linear op for a few rows and a matrix of any size: norm, product, bias and sink.
//
// Such a product takes the time to read its weights, so memory must not idle between kernels. A
// block takes less than half of a multiprocessor, and fills a ring of stages while the previous
// kernel runs in the other half.
//
// A block takes tiles of sixteen features, one after another. One warp feeds the ring, each of
// eight multiplies a share of the depth, and one adds their sums and takes them to the sink.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/streamed_ring.cuh"

namespace
{

using namespace streaming;

// ---- Multiplying ----

// In x, odd rows have the halves of their lines swapped, so that two rows lie in different banks.
__device__ inline int offset_in_x(int row, int byte)
{
    return row * LINE_BYTES + (byte ^ row % 2 * LINE_BYTES / 2);
}

// A warp's way through its share of each stage. The rows of x are the left operand, so the weights
// go from shared memory to the tensor cores as they are.
template <typename T, typename Weights, bool WIDE>
class warp_share
{
    struct operands {
        uint4 weights[STREAMED_RUN][2];
        uint4 x[STREAMED_RUN][2];
        barrier *drained;
        bool has_run; // the last round may have none for this share
        bool ends_tile;
    };

    const arguments &call;
    const int rows;
    const int runs;
    const int steps;
    barriers *const ring;
    const uint32_t weights; // the lane's part of the first stage
    char *const inputs;
    const uint32_t upper; // the lane's part of the first run of x
    const uint32_t lower;
    const T *const x; // the lane's first packet
    float *const sums_place;

    cursor at;
    int round = 0;
    int x_stage = 0;
    int tile = 0;
    float sums[2][4] = {};

    __device__ void fetch_input(int stage, int row, int run) const
    {
        start_copy(inputs + stage * call.x_bytes +
                       offset_in_x(row, threadIdx.x % 8 * sizeof(uint4)),
                   x + row * call.depth + run * call.shares * RUN);
    }

    __device__ uint32_t fragment_of(int line) const
    {
        return worked_out(shared_address(inputs) +
                          offset_in_x(min(line, rows - 1), lane_place().part * sizeof(uint4)));
    }

    // Where the block does not hold all of x, each tile reads it again.
    __device__ void refill_inputs() const
    {
        const int run = (round + X_STAGES) % call.rounds;

#pragma unroll 1
        for (int row = threadIdx.x % WARP / 8; row < rows && run < runs; row += 4) {
            fetch_input(x_stage, row, run);
        }
        commit_copies();
        wait_for_copies<X_STAGES - 1>();
        __syncwarp();
    }

    __device__ void load(operands &next)
    {
#pragma unroll
        for (int c = 0; c < STREAMED_RUN; c++) {
            next.x[c][0] = load_shared((upper ^ c * LINE_BYTES / 2) + x_stage * call.x_bytes);
            next.x[c][1] =
                WIDE ? load_shared((lower ^ c * LINE_BYTES / 2) + x_stage * call.x_bytes) : uint4{};
        }
        ring->filled[at.stage].wait(at.lap);
#pragma unroll
        for (int i = 0; i < 2 * STREAMED_RUN; i++) {
            next.weights[i / 2][i % 2] =
                Weights::read(weights + at.stage * call.stage_bytes, i / 2, i % 2);
        }
        next.drained = &ring->drained[at.stage];
        if (WIDE && call.x_stages < call.rounds) {
            refill_inputs();
        }
        next.has_run = round < runs;
        next.ends_tile = ++round == call.rounds;
        round = next.ends_tile ? 0 : round;
        x_stage = x_stage + 1 == call.x_stages ? 0 : x_stage + 1;
        at.advance(call.stages);
    }

    __device__ void multiply(const operands &given)
    {
        if (given.has_run) {
#pragma unroll
            for (int i = 0; i < 2 * STREAMED_RUN; i++) {
                multiply_chunk<T>(sums[i % 2], given.x[i / 2][0], given.x[i / 2][1],
                                  given.weights[i / 2][i % 2]);
            }
        }
        arrive_as_warp(*given.drained);
        if (!given.ends_tile) {
            return;
        }

        float *place = (float *)((char *)sums_place + tile % 2 * WARPS * call.sums_bytes);
        if (tile >= 2) {
            ring->sunk[tile % 2].wait(tile / 2 - 1);
        }
#pragma unroll
        for (int i = 0; i < (WIDE ? 8 : 4); i++) {
            if (i / 4 * 8 + lane_place().line < rows) {
                place[i / 4 * 8 * TILE + i / 2 % 2 * 8 + Weights::feature_of(i % 2)] =
                    sums[i / 2 % 2][i / 4 * 2 + i % 2];
            }
        }
        arrive_as_warp(ring->summed[tile++ % 2]);
        memset(sums, 0, sizeof sums);
    }

  public:
    __device__ warp_share(const arguments &whole, extent own, char *shared, barriers &all, int warp)
        : call(whole), rows(worked_out(own.rows)),
          runs(worked_out(TD_DIVIDE_UP(whole.depth / RUN - warp, whole.shares))),
          steps(worked_out(warp < whole.shares ? own.tiles * whole.rounds : 0)),
          ring(worked_out_shared(&all)),
          weights(worked_out(shared_address(shared) + Weights::offset_of(warp))),
          inputs(worked_out_shared(shared + whole.x_offset(warp))),
          upper(fragment_of(lane_place().line)),
          lower(WIDE ? fragment_of(lane_place().line + 8) : 0),
          x(worked_out((const T *)whole.x + (size_t)own.first_row * whole.depth + warp * RUN +
                       threadIdx.x % 8 * 8)),
          sums_place(worked_out_shared((float *)(shared + whole.sums_offset(0, warp)) +
                                       lane_place().line * TILE +
                                       Weights::feature_of(2 * lane_place().part)))
    {
    }

    // Each eight lanes take a run.
    __device__ void fill_with_inputs() const
    {
#pragma unroll 1
        for (int row = 0; row < rows && steps > 0; row++) {
#pragma unroll 1
            for (int run = threadIdx.x % WARP / 8; run < min(call.x_stages, runs); run += 4) {
                fetch_input(run, row, run);
            }
        }
        wait_for_copies();
        __syncwarp();
    }

    // The next stage's operands are on their way to registers while this one's are multiplied.
    __device__ void run()
    {
        operands even;
        operands odd;

        if (steps == 0) {
            return;
        }
        load(even);
#pragma unroll 1
        for (int left = steps - 1; left > 0; left -= 2) {
            load(odd);
            multiply(even);
            if (left == 1) {
                even = odd;
                break;
            }
            load(even);
            multiply(odd);
        }
        multiply(even);
        wait_for_copies();
    }
};

// Waits for the previous kernel, and norms the rows into the shares' runs of x.
template <typename T, int SWEEPS>
__device__ inline void wait_and_norm(const arguments &call, char *shared)
{
    __shared__ __align__(16) float2 all_parts[2][NORM_WARPS];
    const block_norm<SWEEPS> norm(call.norm);
    float2 *parts = worked_out_shared(all_parts[0]);
    const auto source_of = [&](int row) {
        return norm.own_part(call.outputs ? max(read_early(&call.outputs[row].output), 0) : row);
    };
    const float *source = worked_out(source_of(0));
    uint32_t places[SWEEPS]; // of the thread's columns in row 0

#pragma unroll
    for (int s = 0; s < SWEEPS; s++) {
        const int column = s * NORM_SWEEP + 4 * threadIdx.x;
        const int run = column / RUN;

        places[s] = worked_out(shared_address(shared) + call.x_offset(run % call.shares) +
                               run / call.shares * call.x_bytes + column % RUN * (int)sizeof(T));
    }
    wait_after_working_out();
#pragma unroll 1
    for (int row = 0;; source = source_of(row)) {
        norm.apply(source, parts + row % 2 * NORM_WARPS, [&](int sweep, float4 values) {
            store_as((T *)__cvta_shared_to_generic(offset_in_x(row, places[sweep])), values);
        });
        if (++row == call.rows) {
            break;
        }
    }
    sync_norm_warps();
}

template <typename T, typename Weights, bool WIDE>
__device__ inline void multiply(const arguments &call, char *shared, barriers &ring, int warp)
{
    warp_share<T, Weights, WIDE> share(call, extent(call), shared, ring, warp);

    if (WIDE || !call.fuses_norm) {
        wait_after_working_out();
        share.fill_with_inputs();
    } else if (call.depth <= NORM_SWEEP) {
        wait_and_norm<T, 1>(call, shared);
    } else if (call.depth <= 2 * NORM_SWEEP) {
        wait_and_norm<T, 2>(call, shared);
    } else {
        wait_and_norm<T, MAX_SWEEPS>(call, shared);
    }
    share.run();
}

// ---- Sinking ----

// Four lanes take a row, each with four features. Shares that do not exist have sums of zero.
template <typename T, int TURNS>
__device__ inline void sink(const arguments &call, char *shared, barriers &ring)
{
    using tile_sink = feature_sink<T, float4>;
    const extent own(call);
    const lane_place lane;
    best_logit logits[TURNS];

    for (int i = threadIdx.x % WARP;
         i < (WARPS - call.shares) * call.sums_bytes / (int)sizeof(float4); i += WARP) {
        ((float4 *)(shared + call.sums_offset(0, call.shares)))[i] = {};
        ((float4 *)(shared + call.sums_offset(1, call.shares)))[i] = {};
    }
    __syncwarp();

    tile_sink next(call.sink, own.first_tile * TILE + 4 * lane.part);
    ptrdiff_t first_keys[TURNS];
#pragma unroll
    for (int t = 0; t < TURNS; t++) {
        first_keys[t] = call.sink.first_key(own.first_row + min(8 * t + lane.line, own.rows - 1));
    }
#pragma unroll 1
    for (int tile = 0; tile < own.tiles; tile++) {
        const int feature = (own.first_tile + tile) * TILE + 4 * lane.part;
        const tile_sink features = next;
        typename tile_sink::place places[TURNS];
        uint32_t parts[TURNS];

        if (tile + 1 < own.tiles) {
            next = tile_sink(call.sink, feature + TILE);
        }
#pragma unroll
        for (int t = 0; t < TURNS; t++) {
            const int row = 8 * t + lane.line;

            places[t] =
                features.early_place(call.sink, own.first_row + row, first_keys[t], row < own.rows);
            parts[t] =
                worked_out(shared_address(shared) + call.sums_offset(tile % 2, 0) +
                           (min(row, own.rows - 1) * TILE + 4 * lane.part) * (int)sizeof(float));
        }
        ring.summed[tile % 2].wait(tile / 2);
#pragma unroll
        for (int t = 0; t < TURNS; t++) {
            float4 sum = {};

#pragma unroll
            for (int warp = 0; warp < WARPS; warp++) {
                sum = sum + as_floats(load_shared(parts[t] + warp * call.sums_bytes));
            }
            features.put(call.sink, places[t], sum);
#pragma unroll
            for (int i = 0; i < 4 && call.bests; i++) {
                logits[t].see(feature + i, (&sum.x)[i],
                              feature + i < call.sink.shape.sampled_vocabulary);
            }
        }
        arrive_as_warp(ring.sunk[tile % 2]);
    }
#pragma unroll
    for (int t = 0; t < TURNS && call.bests; t++) {
        const td_candidate best = logits[t].across(4);

        if (8 * t + lane.line < own.rows && lane.part == 0) {
            call.bests[(size_t)(own.first_row + 8 * t + lane.line) * gridDim.x + blockIdx.x] = best;
        }
    }
}

// A block is WIDE if it has more than eight rows, or does not hold all of x. Few registers leave
// room for an attention's block beside it.
template <typename T, typename Weights, bool WIDE>
__global__ __launch_bounds__(THREADS, 2) void streamed(const __grid_constant__ CUtensorMap map,
                                                       const __grid_constant__ arguments call)
{
    extern __shared__ char unaligned[];
    __shared__ barriers ring;
    char *shared = hopper::align_for_boxes(unaligned);
    const int warp = warp_number();

    release_next_kernel();
    ring.open(call);
    if (warp == FEEDING_WARP) {
        feed<Weights>(map, call, shared, ring);
    } else if (warp == SINKING_WARP) {
        sink<T, WIDE ? 2 : 1>(call, shared, ring);
    } else {
        multiply<T, Weights, WIDE>(call, shared, ring, warp);
    }
}

// What a block may take: with dependent launch, less than half of the multiprocessor's share.
int shared_budget(const td_cuda_lane *lane)
{
    if (!lane->dependent_launch) {
        return TD_MIN((int)lane->shared_memory - STATIC_SHARED, SHORTER_RING);
    }
    return lane->shared_percent == TD_CUDA_LONG_CONTEXT_PERCENT ? SHORTER_RING : RING;
}

// Each block has a multiprocessor, and the longest ring that fits. It holds all of x if that leaves
// half of its room to the ring. Where one ring would hold less than the multiprocessor's part of
// the matrix, two blocks read faster than the next kernel gains by starting early.
layout layout_of(td_cuda_call call)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int budget = shared_budget(call.state->lane);
    const int rows = TD_MIN(call.rows, MAX_ROWS);
    const int multiprocessors = call.state->lane->multiprocessors;
    const bool is_long =
        (size_t)matrix.rows * matrix.columns * sizeof(half) > (size_t)multiprocessors * RING;
    const int blocks =
        TD_MAX(multiprocessors * (is_long ? 2 : 1) / TD_DIVIDE_UP(call.rows, MAX_ROWS), 1);
    layout plan = {};

    plan.rows = call.rows;
    plan.tiles = matrix.rows / TILE;
    plan.block_tiles = TD_DIVIDE_UP(plan.tiles, blocks);
    plan.depth = matrix.columns;
    plan.shares = depth_split(call).shares;
    plan.rounds = TD_DIVIDE_UP(matrix.columns, plan.shares * RUN);
    plan.stage_bytes = plain_weights::stage_bytes(plan.shares);
    plan.x_bytes = rows * LINE_BYTES;
    plan.x_stages = plan.rounds * plan.shares * plan.x_bytes <= budget / 2
                        ? plan.rounds
                        : TD_MIN(X_STAGES, plan.rounds);
    plan.sums_bytes = rows * TILE * sizeof(float);

    const int stages = TD_MAX((budget - plan.sums_offset(2, 0)) / plan.stage_bytes, 2);
    plan.stages = TD_MIN(TD_MIN(stages, plan.rounds * plan.block_tiles), MAX_STAGES);
    return plan;
}

bool is_wide(const layout &plan)
{
    return plan.rows > 8 || plan.x_stages < plan.rounds;
}

size_t shared_bytes(const layout &plan)
{
    return plan.sums_offset(2, 0) + hopper::BOX_ALIGNMENT;
}

} // namespace

bool td_cuda_streamed_fits(td_cuda_call call)
{
    return shared_bytes(layout_of(call)) + STATIC_SHARED <= call.state->lane->shared_memory;
}

// Every block repeats the norm, so with more rows a kernel of its own costs less.
bool td_cuda_streamed_can_norm(td_cuda_call call)
{
    return call.rows <= NORMED_ROWS && td_cuda_matrix(call).columns <= MAX_SWEEPS * NORM_SWEEP;
}

int td_cuda_streamed_bests(td_cuda_call call)
{
    const layout plan = layout_of(call);

    return TD_DIVIDE_UP(plan.tiles, plan.block_tiles);
}

void td_cuda_streamed_product(td_cuda_call call)
{
    const td_cuda_lane *lane = call.state->lane;
    const layout plan = layout_of(call);
    const arguments all = {
        plan,
        td_cuda_matrix(call).data,
        td_cuda_operand(call),
        call.fuses_norm,
        call.fuses_norm ? row_norm(call) : row_norm{},
        td_cuda_outputs(call),
        call.op->kind == TD_STEP_HEAD ? call.state->memory.bests : nullptr,
        sink_target(call),
    };
    const dim3 blocks(TD_DIVIDE_UP(plan.tiles, plan.block_tiles),
                      TD_DIVIDE_UP(call.rows, MAX_ROWS));
    const CUtensorMap map =
        lane->dependent_launch
            ? hopper::map_of_runs(all.matrix, plan.tiles * TILE, plan.depth, TILE, plan.shares)
            : CUtensorMap{};

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(lane,
               is_wide(plan) ? streamed<T, plain_weights, true> : streamed<T, plain_weights, false>,
               {blocks, THREADS, shared_bytes(plan)}, map, all);
    });
}
