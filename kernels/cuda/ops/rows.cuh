// The kernel of the ops that summarize a row, and then rewrite it by its summary.
//
// A row is read once, and held in registers by a team: part of a warp, a block or a cluster, by its
// width. A row too wide for any team is split among blocks, and read twice. A team takes one row
// only: so memory is swept in order, and the model's kernels soon get their turn.
//
// An Op has the types `share_type` and `summary`, the input `x`, and these, which each thread calls
// with its row_share:
//
//   ask_ahead(share)             if READS_MORE, brings its weights or its mask into L1
//   summarize(share)             returns the share's summary, and may change its values
//   finish(share, own, total)    writes the outputs
#ifndef TD_CUDA_OPS_ROWS_CUH
#define TD_CUDA_OPS_ROWS_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/ops/lookahead.cuh"
#include "kernels/cuda/ops/loose_share.cuh"
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/cuda/ops/row_exchange.cuh"

constexpr int NARROW_THREADS = 128;    // in a block whose teams are warps, or parts of them
constexpr int PREFERRED_THREADS = 256; // in a block; more go to a cluster, where there are any
constexpr int MAX_THREADS = 512;
constexpr int SPLIT_THREADS = 256;
constexpr int PACKETS_EACH = 4; // for each of those threads. A packed share takes half the threads
constexpr int RESIDENT_THREADS = 1024; // on a multiprocessor, with 64 registers each

// For divisors far from the ends of the type's range, such as counts.
__device__ inline float divide(float a, float b)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
}

__device__ inline double divide(double a, double b)
{
    return a / b;
}

enum class team_kind {
    LOCAL, // within a block
    CLUSTER,
    SPLIT, // among blocks that summarize in one launch, and finish in another
};

struct row_plan {
    int64_t rows;
    int64_t width;
    team_kind kind;
    int parts;   // blocks in a team
    int lanes;   // threads of a block in a team: all of them, or a power of two up to a warp
    int stretch; // of a row, for each part
    lookahead ahead;
    unsigned first_blocks; // about those that find L1 cold

    // Of split rows: [rows, summary_count].
    void *summaries;
    int summary_count;
    bool is_summarized;
};

template <team_kind KIND, typename Share>
__device__ inline void find_share(Share &share, const row_plan &plan, int lanes)
{
    int lane = threadIdx.x;
    int length = plan.stretch;

    share.row = blockIdx.x;
    share.column = 0;
    if (KIND != team_kind::LOCAL) {
        share.row = blockIdx.x / plan.parts;
        share.column = int64_t(blockIdx.x % plan.parts) * plan.stretch;
        length = int(min(plan.width - share.column, int64_t(length)));
    } else if (lanes <= WARP) {
        share.row = thread_index() >> (31 - __clz(lanes));
        lane &= lanes - 1;
        length = share.row < plan.rows ? length : 0;
    }
    share.index = share.row * plan.width + share.column;
    share.take(length, lane, lanes, KIND != team_kind::SPLIT && lanes > WARP);
}

// Before CUDA 12.4, only the number of blocks that must fit can limit a kernel's registers.
#if CUDART_VERSION >= 12040
#define MOST_REGISTERS(count) __maxnreg__(count)
#else
#define MOST_REGISTERS(count) __launch_bounds__(MAX_THREADS, 65536 / MAX_THREADS / (count))
#endif

template <typename Op, team_kind KIND>
__global__ void MOST_REGISTERS(Op::REGISTERS)
    run_rows(const __grid_constant__ Op op, const __grid_constant__ row_plan plan)
{
    using Summary = typename Op::summary;

    constexpr bool ASKS_AHEAD = Op::READS_MORE && KIND != team_kind::SPLIT && Op::share_type::N > 1;
    __shared__ row_exchange<Summary, MAX_THREADS / WARP> exchange;
    const int lanes = KIND == team_kind::SPLIT ? SPLIT_THREADS : plan.lanes;
    const bool is_summarized = KIND == team_kind::SPLIT && plan.is_summarized;
    Summary *summaries = static_cast<Summary *>(plan.summaries);
    typename Op::share_type share;

    plan.ahead.ask_early(op.x);
    plan.ahead.ask_for_later(op.x);
    find_share<KIND>(share, plan, lanes);
    if (KIND == team_kind::CLUSTER) {
        __builtin_assume(lanes > WARP);
        exchange.open_to_cluster();
    }

    // The launch that summarized has already waited for x.
    if (!is_summarized) {
        take_turn();
    }
    if constexpr (ASKS_AHEAD) {
        if (blockIdx.x < plan.first_blocks) {
            op.ask_ahead(share);
        }
    }
    share.load(op.x);

    const Summary own = op.summarize(share);
    Summary total = own;

    if (is_summarized) {
        take_turn();
        total = threadIdx.x < plan.summary_count
                    ? summaries[share.row * plan.summary_count + threadIdx.x]
                    : Summary::none();
    }
    total = lanes < WARP ? total.across(lanes) : total.across(WARP);
    if (KIND == team_kind::CLUSTER) {
        total = exchange.across_cluster(total, plan.parts);
    } else if (lanes > WARP) {
        total = exchange.across_block(total);
    }
    if (KIND != team_kind::SPLIT || is_summarized) {
        op.finish(share, own, total);
    } else if (threadIdx.x == 0) {
        summaries[blockIdx.x] = total;
    }
    if (ASKS_AHEAD && blockIdx.x < plan.first_blocks) {
        wait_for_copies();
    }
}

// Merges each SPLIT_THREADS neighbours of in[rows, count] into one of out[rows, merged_count].
template <typename Summary>
__global__ void merge_summaries(Summary *out, const Summary *in, int count, int merged_count)
{
    __shared__ row_exchange<Summary, SPLIT_THREADS / WARP> exchange;
    const int64_t row = blockIdx.x / merged_count;
    const int part = blockIdx.x % merged_count * SPLIT_THREADS + threadIdx.x;

    take_turn();

    const Summary own = part < count ? in[row * count + part] : Summary::none();
    const Summary total = exchange.across_block(own.across(WARP));

    if (threadIdx.x == 0) {
        out[blockIdx.x] = total;
    }
}

// Rows that do not line up with packets are better read as loose values, if they are narrow. So are
// wider ones in a small tensor, as their weights then need no aligned copies.
template <typename T>
bool suits_loose(const td_op_call *call, bool has_weights)
{
    const int64_t width = td_last_dim(&call->outputs[0]);
    const int64_t count = td_element_count(&call->outputs[0]);
    const bool is_small =
        count <= int64_t(call->cuda->multiprocessors) * RESIDENT_THREADS * LOOSE_HELD;
    const bool is_narrow = sizeof(T) < 8 && width * sizeof(T) <= 16 * 16;

    return width * sizeof(T) % 16 != 0 &&
           (is_narrow || (has_weights && is_small && width <= MAX_THREADS * LOOSE_HELD));
}

// The fewer packets a thread has, the sooner it is done. So a small tensor's rows take more threads
// than can hold them, though not a block for what a warp does nearly as soon.
template <typename Share>
int64_t threads_for_row(const row_plan &plan, const td_cuda_lane *lane, int64_t packets)
{
    const int64_t fewest = TD_DIVIDE_UP(packets, Share::HELD);
    const int64_t spare = int64_t(lane->multiprocessors) * PREFERRED_THREADS / plan.rows;
    const int64_t most =
        packets <= 2 * WARP
            ? WARP
            : PREFERRED_THREADS * TD_DIVIDE_UP(packets, PREFERRED_THREADS * PACKETS_EACH);

    return Share::N == 1 ? fewest : TD_MAX(fewest, TD_MIN(TD_MIN(packets, spare), most));
}

template <typename Share>
void plan_team(row_plan *plan, const td_cuda_lane *lane)
{
    const int64_t packets = TD_DIVIDE_UP(plan->width, Share::N);
    const int64_t loose = plan->width % Share::N ? TD_MIN(plan->width, 2 * (Share::N - 1)) : 0;
    const int64_t threads = threads_for_row<Share>(*plan, lane, packets);
    const int max_parts = Share::N > 1 && lane->dependent_launch ? MAX_CLUSTER : 1;

    if (Share::N > 1 && packets > max_parts * MAX_THREADS * PACKETS_EACH) {
        plan->kind = team_kind::SPLIT;
        plan->parts = int(TD_DIVIDE_UP(packets, SPLIT_THREADS * PACKETS_EACH));
        plan->lanes = SPLIT_THREADS;
    } else if (threads > WARP) {
        plan->parts =
            int(TD_MIN(TD_DIVIDE_UP(packets, PREFERRED_THREADS * PACKETS_EACH), max_parts));
        plan->kind = plan->parts > 1 ? team_kind::CLUSTER : team_kind::LOCAL;
        plan->lanes =
            int(TD_MIN(TD_ROUND_UP(TD_DIVIDE_UP(threads, plan->parts), WARP), MAX_THREADS));
    } else {
        // With packets, fewer than four lanes would each use only a part of the memory's sectors.
        const int64_t least =
            TD_MAX(TD_MAX(threads, loose), TD_MIN(packets, Share::N == 1 ? 1 : 4));

        plan->kind = team_kind::LOCAL;
        plan->parts = 1;
        for (plan->lanes = 1; plan->lanes < least;) {
            plan->lanes *= 2;
        }
    }
    plan->stretch =
        int(plan->parts > 1 ? TD_DIVIDE_UP(packets, plan->parts) * Share::N : plan->width);
}

template <typename Op>
td_status launch_rows(td_op_call *call, const Op &op, td_error *error)
{
    using Summary = typename Op::summary;

    row_plan plan = {};

    plan.width = td_last_dim(&call->outputs[0]);
    plan.rows = td_element_count(&call->outputs[0]) / plan.width;
    plan_team<typename Op::share_type>(&plan, call->cuda);

    auto kernel = run_rows<Op, team_kind::LOCAL>;

    if constexpr (Op::share_type::N > 1) {
        kernel = plan.kind == team_kind::CLUSTER ? run_rows<Op, team_kind::CLUSTER>
                 : plan.kind == team_kind::SPLIT ? run_rows<Op, team_kind::SPLIT>
                                                 : kernel;
    }

    const int threads = plan.lanes > WARP ? plan.lanes : NARROW_THREADS;
    const int64_t blocks = TD_DIVIDE_UP(plan.rows * plan.parts * plan.lanes, threads);
    const launch_shape shape = {unsigned(blocks), threads};

    plan.ahead = lookahead(plan.rows * plan.width * sizeof *op.x / 16, blocks);

    // A thread with few packets gains nothing by asking ahead. Narrow rows have few weights, for
    // which so many teams would queue.
    if (plan.lanes >= WARP / 2 && plan.stretch > 2 * plan.lanes * Op::share_type::N) {
        plan.first_blocks = call->cuda->multiprocessors * RESIDENT_THREADS / threads;
    }
    if (plan.kind != team_kind::SPLIT) {
        launch(call->cuda, kernel,
               {shape.blocks, shape.threads, shape.shared_bytes, dim3(plan.parts)}, op, plan);
        return TD_OK;
    }

    // Each level of merging is far smaller than half of the one before.
    TD_TRY(call->workspace(call, &plan.summaries, 2 * blocks * sizeof(Summary), error));
    plan.summary_count = plan.parts;
    launch(call->cuda, kernel, shape, op, plan);
    while (plan.summary_count > SPLIT_THREADS) {
        Summary *in = static_cast<Summary *>(plan.summaries);
        Summary *out = in + plan.rows * plan.summary_count;
        const int merged_count = TD_DIVIDE_UP(plan.summary_count, SPLIT_THREADS);

        launch(call->cuda, merge_summaries<Summary>,
               {unsigned(plan.rows * merged_count), SPLIT_THREADS}, out, in, plan.summary_count,
               merged_count);
        plan.summaries = out;
        plan.summary_count = merged_count;
    }
    plan.is_summarized = true;
    launch(call->cuda, kernel, shape, op, plan);
    return TD_OK;
}

// The data of an input in `dtype`, which is T's: its own, or a converted copy in the workspace.
template <typename T>
td_status data_as(const T **data, td_dtype dtype, td_op_call *call, const td_tensor &input,
                  td_error *error)
{
    T *converted;

    *data = td_is_present(&input) ? static_cast<const T *>(input.data) : nullptr;
    if (*data && input.dtype != dtype) {
        TD_TRY(call->workspace(call, &converted, td_element_count(&input) * sizeof(T), error));
        launch_cast(call->cuda, converted, dtype, &input);
        *data = converted;
    }
    return TD_OK;
}

#endif
