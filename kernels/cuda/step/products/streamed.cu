// A whole linear op for a few rows and a matrix of any size: norm, product, bias and sink.
//
// Such a product takes the time to read its weights, so memory must not idle between kernels. A
// block takes less than half of a multiprocessor, and fills a ring of stages while the previous
// kernel runs in the other half.
//
// A block takes tiles of sixteen features, one after another. One warp feeds the ring, each of
// eight multiplies a share of the depth, and one adds their sums and takes them to the sink.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/streamed_codes.cuh"

namespace
{

using namespace streaming;

// ---- Multiplying ----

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
    std::conditional_t<std::is_same_v<Weights, plain_weights>, plain_share<T, WIDE>,
                       quantized_share<T, WIDE, std::is_same_v<Weights, widened_weights>>>
        share(call, extent(call), shared, ring, warp);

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

// What a block may take: with dependent launch, less than half of Hopper's multiprocessor. Some
// newer cards have dependent launch and less room than that.
int shared_budget(const td_cuda_lane *lane)
{
    const bool is_long =
        lane->dependent_launch && lane->shared_percent != TD_CUDA_LONG_CONTEXT_PERCENT;
    const int room = (int)lane->shared_memory - STATIC_SHARED;

    return is_long && RING <= room ? RING : TD_MIN(room, SHORTER_RING);
}

size_t shared_bytes(const layout &plan)
{
    return plan.sums_offset(2, 0) + hopper::BOX_ALIGNMENT;
}

bool fits(const layout &plan, const td_cuda_lane *lane)
{
    return shared_bytes(plan) + STATIC_SHARED <= lane->shared_memory;
}

// Each block has a multiprocessor, and the longest ring that fits. It holds all of x if that leaves
// half of its room to the ring, or a little less for codes. Where one ring would hold less than the
// multiprocessor's part of the matrix in 16 bits, two blocks work faster than the next kernel gains
// by starting early.
layout layout_for(td_cuda_call call, int block_rows)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int budget = shared_budget(call.state->lane);
    const int rows = TD_MIN(call.rows, block_rows);
    const int multiprocessors = call.state->lane->multiprocessors;
    const bool is_long =
        (size_t)matrix.rows * matrix.columns * sizeof(half) > (size_t)multiprocessors * RING;
    const int blocks =
        TD_MAX(multiprocessors * (is_long ? 2 : 1) / TD_DIVIDE_UP(call.rows, block_rows), 1);
    layout plan = {};

    plan.rows = call.rows;
    plan.block_rows = block_rows;
    plan.tiles = matrix.rows / TILE;
    plan.block_tiles = TD_DIVIDE_UP(plan.tiles, blocks);
    plan.depth = matrix.columns;
    plan.shares = depth_split(call).shares;
    plan.rounds = TD_DIVIDE_UP(matrix.columns, plan.shares * RUN);
    plan.format = matrix.format;
    plan.run_bytes = tile_bytes(plan.format, RUN);
    plan.stage_rounds = TD_MIN(stage_rounds_of(plan.format), plan.rounds);
    plan.stage_bytes = TD_ROUND_UP(plan.stage_rounds * plan.shares * plan.run_bytes, LINE_BYTES);
    plan.x_bytes = rows * LINE_BYTES;
    plan.sums_bytes = rows * TILE * sizeof(float);
    plan.x_stages = plan.rounds;
    plan.stages = FEWEST_STAGES;
    if (plan.rounds * plan.shares * plan.x_bytes > budget * (plan.format == TD_PLAIN ? 4 : 5) / 8 ||
        !fits(plan, call.state->lane)) {
        plan.x_stages = TD_MIN(X_STAGES, plan.rounds);
    }

    const int spare = budget - plan.sums_offset(2, 0);
    const int stages = FEWEST_STAGES + TD_MAX(spare, 0) / plan.stage_bytes;
    plan.stages =
        TD_MIN(TD_MIN(stages, TD_DIVIDE_UP(plan.rounds, plan.stage_rounds) * plan.block_tiles),
               MAX_STAGES);
    return plan;
}

bool is_wide(const layout &plan)
{
    return plan.rows > 8 || plan.x_stages < plan.rounds;
}

template <typename T, typename Weights>
auto kernel_for(const layout &plan)
{
    return is_wide(plan) ? streamed<T, Weights, true> : streamed<T, Weights, false>;
}

// No other kernel reads codes on every card, so where shared memory is short a block takes fewer
// rows of them.
layout layout_of(td_cuda_call call)
{
    const layout plan = layout_for(call, MAX_ROWS);

    return plan.format == TD_PLAIN || fits(plan, call.state->lane) ? plan
                                                                   : layout_for(call, MAX_ROWS / 2);
}

} // namespace

bool td_cuda_streamed_fits(td_cuda_call call)
{
    return fits(layout_of(call), call.state->lane);
}

bool td_cuda_streamed_holds_x(td_cuda_call call)
{
    return !is_wide(layout_of(call));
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
                      TD_DIVIDE_UP(call.rows, plan.block_rows));
    const CUtensorMap map =
        lane->dependent_launch && plan.format == TD_PLAIN
            ? hopper::map_of_runs(all.matrix, plan.tiles * TILE, plan.depth, TILE, plan.shares)
            : CUtensorMap{};

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(lane,
               plan.format == TD_PLAIN     ? kernel_for<T, plain_weights>(plan)
               : call.state->deterministic ? kernel_for<T, widened_weights>(plan)
                                           : kernel_for<T, quantized_weights>(plan),
               {blocks, THREADS, shared_bytes(plan)}, map, all);
    });
}
