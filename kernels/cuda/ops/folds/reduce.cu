// Reductions. One kernel reads rows in packets, and another reads columns and very short rows. If
// the lines were cut into parts, the second then joins their partials, which are columns too.
#include "kernels/cuda/ops/folds/folders.cuh"
#include "kernels/cuda/ops/folds/places.cuh"
#include "kernels/cuda/ops/packets.cuh"

namespace
{

constexpr int ROW_BATCH = 4; // the packets that a thread reads in a round

// In a part. So places in it fit an int, and a model's step soon finds a multiprocessor free.
constexpr int MOST_ROUNDS = 256;

// The places of a column that a thread reads in a round.
template <typename Folder, typename Place, int Bytes = sizeof(typename Folder::element)>
constexpr int column_batch = Place::IS_LONE ? (Bytes < 8 ? 4 : 2)
                                            : (Place::LINES > 1 || Bytes > 8 ? 4 : 8) *
                                                  (Bytes <= 2 && !Folder::PAIRED ? 2 : 1);

// Of the parts after the first, for each of a team's lines.
template <typename Folder>
__device__ inline auto &inbox_of()
{
    __shared__ inbox<typename Folder::total, (MAX_CLUSTER - 1) * WARP> box;

    return box;
}

// Returns the number of a part's first place: 0, but in a cluster they count on from part to part.
template <typename Folder, typename Place>
__device__ inline int join_cluster(const team_plan &plan, const Place &at)
{
    if (Place::LINES > 1 || !plan.is_clustered) {
        return 0;
    }
    inbox_of<Folder>().open((plan.parts.value - 1) * plan.breadth);
    return at.part * int(plan.part_size);
}

// Level 0 receives the total of each line's threads.
template <typename Folder, int Lines>
__device__ inline void merge_team(typename Folder::total (&totals)[Lines],
                                  const Folder (&folders)[Lines], const team_plan &plan)
{
    __shared__ typename Folder::total shared[Lines][most_threads<Lines>];
    const int size = 1 << plan.team_bits;
    const int rank = threadIdx.x & (size - 1);

#pragma unroll
    for (auto &total : totals) {
        total = merge_lanes<Folder>(total, plan.breadth, size);
    }
    if (size <= WARP) {
        return;
    }
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        shared[j][threadIdx.x] = totals[j];
    }
    __syncthreads();
    if (rank >= WARP) {
        return;
    }

    // The levels of the team's first warp share out the warps.
    const int first = (rank >> plan.breadth_bits) * WARP + (rank & (plan.breadth - 1));
    const int step = WARP * WARP >> plan.breadth_bits;

#pragma unroll
    for (int j = 0; j < Lines; j++) {
        totals[j] = folders[j].empty(INT_MAX);
#pragma unroll 1
        for (int other = first; other < size; other += step) {
            totals[j] = Folder::merge(totals[j], shared[j][threadIdx.x - rank + other]);
        }
        totals[j] = merge_lanes<Folder>(totals[j], plan.breadth, size / WARP * plan.breadth);
    }
}

// `partials` is [parts, lines]. Places have counted from `first`.
template <typename Folder, typename Place, int Lines>
__device__ inline void finish(typename Folder::total (&totals)[Lines],
                              const Folder (&folders)[Lines], const team_plan &plan,
                              const Place &at, int64_t first, td_partial *partials)
{
    td_partial wholes[Lines];
    td_term results[Lines];

    if constexpr (!Place::IS_LONE) {
        merge_team(totals, folders, plan);
    }
    if constexpr (Lines == 1) {
        if (plan.is_clustered && at.level == 0) {
            if (at.part > 0) {
                return inbox_of<Folder>().send(0, (at.part - 1) * WARP + threadIdx.x, totals[0]);
            }

            const auto *others = inbox_of<Folder>().wait() + threadIdx.x;

#pragma unroll
            for (int i = 0; i < MAX_CLUSTER - 1 && i < int(plan.parts.value) - 1; i++) {
                totals[0] = Folder::merge(totals[0], others[i * WARP]);
            }
        }
    }
    if (at.level > 0 || !at.has_lines) {
        return;
    }
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        wholes[j] = folders[j].partial(totals[j], first);
    }
    if (!Place::IS_LONE && partials) {
        return at.write_lines(partials + at.part * plan.lines, wholes);
    }
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        results[j] = folders[j].result(wholes[j]);
    }
    folders[0].with_output([&](auto *out) {
        using Out = std::remove_pointer_t<decltype(out)>;

        Out values[Lines];

#pragma unroll
        for (int j = 0; j < Lines; j++) {
            values[j] =
                is_real<Out> ? convert<Out>(results[j].real) : convert<Out>(results[j].integer);
        }
        at.write_lines(out, values);
    });
}

// Its places are the aligned packets that a row touches.
template <typename Folder>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    reduce_rows(const __grid_constant__ fold_job job, const __grid_constant__ team_plan plan,
                td_partial *partials)
{
    using T = typename Folder::element;

    constexpr int N = 16 / sizeof(T);
    const team_place<1> at(plan);
    const int64_t start = at.line * plan.view.size;
    const int64_t first = at.part * plan.part_size * N - (start & (N - 1)); // in the row
    const int begin = pinned(int(max(-first, int64_t(0))));
    const int end = pinned(at.has_lines ? int(min(plan.view.size - first, plan.part_size * N)) : 0);
    const int step = plan.depth * N;
    const T *x = pinned(static_cast<const T *>(job.x) + start + first);
    const T *y = static_cast<const T *>(job.y) + start + first;
    Folder folders[1];
    Folder &folder = folders[0];

    plan.ahead.ask_early(job.x);
    if (Folder::PAIRED) {
        plan.ahead.ask_early(job.y);
    }

    const int origin = join_cluster<Folder>(plan, at) * N;

    take_turn();
    folder.open(job, x - first);

    typename Folder::total totals[] = {folder.empty(origin + begin)};

#pragma unroll 1
    for (int round = at.level * N; round < end; round += ROW_BATCH * step) {
        uint4 bits[ROW_BATCH][2] = {};

#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++) {
            if (round + i * step < end) {
                bits[i][0] = load_once(x + round + i * step);
                bits[i][1] = Folder::PAIRED ? load_once(y + round + i * step) : uint4{};
            }
        }
#pragma unroll
        for (int i = 0; i < ROW_BATCH; i++) {
            const int place = round + i * step;
            T values[2][N];

            if (place >= end) {
                break;
            }
            if (place < begin || place + N > end) {
                bits[i][0] = keep_between(bits[i][0], begin - place, end - place, folder.neutral());
                bits[i][1] = keep_between(bits[i][1], begin - place, end - place, folder.neutral());
            }
            memcpy(values, bits[i], sizeof values);
#pragma unroll
            for (int j = 0; j < N; j++) {
                totals[0] = folder.add(totals[0], values[0][j], values[1][j], origin + place + j);
            }
        }
    }
    finish(totals, folders, plan, at, first, partials);
}

template <typename Folder, typename Place, int Lines = Place::LINES>
__global__ void __launch_bounds__(most_threads<Lines>, 1024 / most_threads<Lines>)
    reduce_columns(const __grid_constant__ fold_job job, const __grid_constant__ team_plan plan,
                   td_partial *partials)
{
    using T = typename Folder::element;

    constexpr int BATCH = column_batch<Folder, Place>;
    const Place at(plan);
    const int64_t first = at.part * plan.part_size;
    const int end = pinned(at.has_lines ? int(min(plan.view.size - first, plan.part_size)) : 0);
    const int depth = Place::IS_LONE ? 1 : plan.depth;
    const int depth_bits = Place::IS_LONE ? 0 : plan.team_bits - plan.breadth_bits;
    const int64_t step = depth * plan.view.inner;
    const T *x = static_cast<const T *>(job.x);
    const T *y = static_cast<const T *>(job.y);
    int64_t offset = pinned((first + at.level) * plan.view.inner);
    Folder folders[Lines];
    typename Folder::total totals[Lines];

    plan.ahead.ask_early(x);
    if (Folder::PAIRED) {
        plan.ahead.ask_early(y);
    }

    const int origin = join_cluster<Folder>(plan, at);

    take_turn();
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        folders[j].open(job, x + at.start(j));
        totals[j] = folders[j].empty(origin);
    }
#pragma unroll 1
    for (int round = at.level; round < end; round += BATCH * depth, offset += BATCH * step) {
        const int count = (end - round + depth - 1) >> depth_bits;
        packet<T, Lines> values[BATCH];
        packet<T, Lines> factors[BATCH] = {};

        // A deep team that spans whole rows reads one run in each round, but with some of its lanes
        // idle. So it asks for the next.
        if (Lines == 1 && depth >= 8 && plan.span == plan.view.inner && threadIdx.x == 0 &&
            round + 2 * BATCH * depth <= end) {
            const T *next = x + at.start(0) + offset + BATCH * step;

            prefetch_run(reinterpret_cast<const void *>(uintptr_t(next) / 16 * 16),
                         int(BATCH * step * sizeof(T)) & -16);
        }
        at.read(values, x + offset, step, count);
        if (Folder::PAIRED) {
            at.read(factors, y + offset, step, count);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
#pragma unroll
            for (int j = 0; j < Lines && i < count; j++) {
                totals[j] = folders[j].add(totals[j], values[i].values[j], factors[i].values[j],
                                           origin + round + i * depth);
            }
        }
    }
    finish(totals, folders, plan, at, first, partials);
}

team_plan plan_rows(const td_cuda_lane *lane, td_axis_view view, int element_bytes)
{
    const team_traits traits = {element_bytes,         1,          ROW_BATCH, MOST_THREADS,
                                most_in_cluster(lane), MOST_ROUNDS};
    team_plan plan(view);
    const int64_t packets = packets_touched(view.size, 16 / element_bytes);
    const int64_t batches = TD_DIVIDE_UP(packets, ROW_BATCH);
    const int64_t to_fill = enough_threads(lane) / plan.lines;

    // Few rows are done soonest with a packet for each thread.
    const int least = power_of_two_for(TD_MIN(packets, TD_MAX(to_fill / 2, 1)), WARP);
    const int most = power_of_two_for(TD_MAX(to_fill / 2 + 1, WARP), MOST_THREADS);

    plan.depth = TD_MAX(power_of_two_for(batches, most), least);
    if (plan.parts_to_fill(lane, traits, batches) > 1) {
        plan.depth = TD_MIN(plan.depth, OP_THREADS);
    }
    plan.settle(lane, traits, batches, plan.parts_to_fill(lane, traits, batches));
    return plan;
}

// One team takes all of a line's partials.
team_plan plan_join(const td_cuda_lane *lane, const team_plan &cut)
{
    constexpr int BATCH = column_batch<joining<TD_FOLD_SUM>, team_place<1>>;
    const team_traits traits = {0, 1, BATCH, MOST_THREADS, 1, INT_MAX};
    const int parts = cut.parts.value;
    const int64_t batches = TD_DIVIDE_UP(parts, BATCH);
    team_plan plan({1, parts, cut.lines});

    plan.depth = power_of_two_for(TD_MAX(batches, TD_MIN(parts, WARP)), MOST_THREADS);
    plan.breadth = plan.span =
        power_of_two_for(TD_MIN(cut.lines, WARP), TD_MAX(4 * WARP / plan.depth, 1));
    plan.settle(lane, traits, batches, 1);
    return plan;
}

using reduce_kernel = void (*)(fold_job, team_plan, td_partial *);

td_status launch_joined(td_op_call *call, reduce_kernel kernel, fold_job job, const team_plan &plan,
                        td_error *error)
{
    static const reduce_kernel joiners[] = {
#define JOINER(kind, takes_integers) reduce_columns<joining<kind>, team_place<1>>,
        TD_FOLDS(JOINER)
#undef JOINER
    };
    const int64_t count =
        plan.is_clustered || plan.parts.value == 1 ? 0 : plan.lines * plan.parts.value;
    td_partial *partials = nullptr;

    if (count > 0) {
        TD_TRY(call->workspace(call, &partials, count * sizeof *partials, error));
    }
    launch(call->cuda, kernel, plan.shape(), job, plan, partials);
    if (count > 0) {
        const team_plan join = plan_join(call->cuda, plan);

        job.x = partials;
        launch(call->cuda, joiners[job.fold.kind], join.shape(), job, join, nullptr);
    }
    return TD_OK;
}

template <typename Folder>
td_status reduce_by(td_op_call *call, const fold_job &job, td_axis_view view, td_error *error)
{
    constexpr int BYTES = sizeof(typename Folder::element);
    const td_cuda_lane *lane = call->cuda;
    const bool is_packets = BYTES < 8 && view.size * BYTES >= 32 && view.size * BYTES % 16 == 0;

    if (view.inner == 1 && (view.size > SHORT_LINE<typename Folder::element> || is_packets)) {
        return launch_joined(call, reduce_rows<Folder>, job, plan_rows(lane, view, BYTES), error);
    }
    return with_place<typename Folder::element>(lane, view, [&](auto *place) {
        using Place = std::remove_pointer_t<decltype(place)>;

        const team_traits traits = {BYTES,
                                    Place::LINES,
                                    column_batch<Folder, Place>,
                                    most_threads<Place::LINES>,
                                    Place::LINES == 1 ? most_in_cluster(lane) : 1,
                                    MOST_ROUNDS};

        // Where few lines lie side by side, it takes several levels to read two whole sectors.
        const int depth = int(TD_MIN(64 / (view.inner * BYTES), view.size / 8));

        return launch_joined(call, reduce_columns<Folder, Place>, job,
                             Place::IS_LONE ? plan_lone(lane, view, traits)
                                            : plan_columns(lane, view, traits, depth),
                             error);
    });
}

template <typename T>
td_status reduce(td_op_call *call, const fold_job &job, td_axis_view view, td_error *error)
{
    const td_fold &fold = job.fold;

    if (fold.kind == TD_FOLD_EXTREME || fold.kind == TD_FOLD_INTEGER_EXTREME) {
        return reduce_by<extremes<T>>(call, job, view, error);
    }
    if (fold.kind == TD_FOLD_MOMENTS || fold.squares || is_real<T> == fold.takes_integers) {
        return reduce_by<moments<T>>(call, job, view, error);
    }
    if (call->op == TD_OP_prod) {
        return reduce_by<totalling<T, true>>(call, job, view, error);
    }
    return fold.has_factor ? reduce_by<totalling<T, false, true>>(call, job, view, error)
                           : reduce_by<totalling<T, false>>(call, job, view, error);
}

td_status widen_factor(const void **data, td_dtype dtype, td_op_call *call, const td_tensor &input,
                       td_error *error)
{
    const int64_t count = td_element_count(&input);
    void *widened;

    if (input.dtype != dtype && count > 0) {
        TD_TRY(call->workspace(call, &widened, count * sizeof(td_term), error));
        launch_cast(call->cuda, widened, dtype, &input);
        *data = widened;
    }
    return TD_OK;
}

} // namespace

td_status td_reduce_on_cuda(td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    fold_job job(call, view.size);
    td_dtype dtype = call->inputs[0].dtype;
    td_status status = TD_OK;

    if (job.fold.has_factor && call->inputs[1].dtype != dtype) {
        dtype = job.fold.takes_integers ? TD_I64 : TD_F64;
        TD_TRY(widen_factor(&job.x, dtype, call, call->inputs[0], error));
        TD_TRY(widen_factor(&job.y, dtype, call, call->inputs[1], error));
    }
    with_folded_type(dtype,
                     [&](auto type) { status = reduce<decltype(type)>(call, job, view, error); });
    return status;
}
