// Running totals: the choice of a kernel, and the one for columns and very short rows. Columns that
// are cut into parts are read twice, first for the parts' totals.
#include "kernels/cuda/ops/folds/row_scan.cuh"

namespace
{

// The places that a thread reads in a round.
template <typename Folder, int Lines>
constexpr int column_batch = Lines == 1                             ? 8
                             : sizeof(typename Folder::element) < 8 ? 4
                                                                    : 2;

// Over the levels of a team. Every thread of the block calls it, with `turn` counting the calls.
template <typename Folder, typename Total, int Lines>
__device__ inline void scan_team(running<Total> (&scans)[Lines], const team_plan &plan, int turn)
{
    __shared__ Total shared[2][Lines][most_threads<Lines>];
    const int size = 1 << plan.team_bits;
    const int rank = threadIdx.x & (size - 1);

    scan_lanes<Folder>(scans, plan.breadth, size);
    if (size <= WARP) {
        return;
    }
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        shared[turn & 1][j][threadIdx.x] = scans[j].total;
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < Lines; j++) {
        const Total *totals = &shared[turn & 1][j][threadIdx.x - rank + rank % WARP];
        const running<Total> warps = scan_warps<Folder>(totals, WARP, size / WARP, rank / WARP);

        scans[j] = {Folder::merge(warps.before, scans[j].before), warps.total};
    }
}

// A thread takes neighbouring places. With `sums_parts`, it only fills `partials`: [parts, lines].
template <typename Folder, typename Place, int Lines = Place::LINES>
__global__ void __launch_bounds__(most_threads<Lines>, 1024 / most_threads<Lines>)
    scan_columns(const __grid_constant__ fold_job job, const __grid_constant__ team_plan plan,
                 typename Folder::total *partials, bool sums_parts)
{
    using T = typename Folder::element;
    using Out = typename Folder::output;
    using Total = typename Folder::total;

    constexpr int BATCH = column_batch<Folder, Lines>;
    const Place at(plan);
    const int depth = Place::IS_LONE ? 1 : plan.depth;
    const bool is_summing = !Place::IS_LONE && sums_parts;
    const int64_t first = at.part * plan.part_size;
    const int64_t end = min(first + plan.part_size, plan.view.size);
    const int64_t inner = plan.view.inner;
    const Folder folder = {&job};
    running<Total> carried[Lines];
    int turn = 0;

#pragma unroll
    for (int j = 0; j < Lines; j++) {
        carried[j] = {Folder::empty(), Folder::empty()};
    }
    plan.ahead.ask_early(job.x);
    take_turn();
    if constexpr (!Place::IS_LONE) {
        if (at.part > 0 && !is_summing) {
#pragma unroll(Lines == 1 ? 4 : 1)
            for (int part = at.level; part < at.part; part += depth) {
#pragma unroll
                for (int j = 0; j < Lines; j++) {
                    carried[j].total =
                        Folder::merge(carried[j].total, partials[part * plan.lines + at.line + j]);
                }
            }
            scan_team<Folder>(carried, plan, turn++);
        }
    }
#pragma unroll 1
    for (int64_t round = first; round < end; round += depth * BATCH) {
        const int64_t place = round + at.level * BATCH;
        const int count = at.has_lines ? int(min(end - place, int64_t(BATCH))) : 0;
        packet<T, Lines> values[BATCH];
        running<Total> scans[Lines];

        at.read(values, static_cast<const T *>(job.x) + place * inner, inner, count);
#pragma unroll
        for (int j = 0; j < Lines; j++) {
            scans[j] = {Folder::empty(), Folder::empty()};
        }
        if (depth > 1 || is_summing) {
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
#pragma unroll
                for (int j = 0; j < Lines && i < count; j++) {
                    scans[j].total = folder.add(scans[j].total, values[i].values[j]);
                }
            }
        }
        if (depth > 1 && !is_summing) {
            scan_team<Folder>(scans, plan, turn++);
        }
#pragma unroll
        for (int j = 0; j < Lines; j++) {
            scans[j].before = Folder::merge(carried[j].total, scans[j].before);
            carried[j].total = Folder::merge(carried[j].total, scans[j].total);
        }
        if (is_summing) {
            continue;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            Out totals[Lines];

            if (i >= count) {
                break;
            }
#pragma unroll
            for (int j = 0; j < Lines; j++) {
                scans[j].before = folder.add(scans[j].before, values[i].values[j]);
                totals[j] = rounded<Out>(scans[j].before);
            }
            at.write_place(static_cast<Out *>(job.out.data) + (place + i) * inner, totals);
        }
#pragma unroll
        for (int j = 0; j < Lines && depth == 1; j++) {
            carried[j].total = scans[j].before;
        }
    }
    if (is_summing) {
        Total totals[Lines];

        scan_team<Folder>(carried, plan, turn);
#pragma unroll
        for (int j = 0; j < Lines; j++) {
            totals[j] = carried[j].total;
        }
        if (at.has_lines && at.level == 0) {
            at.write_lines(partials + at.part * plan.lines, totals);
        }
    }
}

template <typename Folder, typename Place>
td_status launch_columns(td_op_call *call, const fold_job &job, td_axis_view view, td_error *error)
{
    const team_traits traits = {sizeof(typename Folder::element),
                                Place::LINES,
                                column_batch<Folder, Place::LINES>,
                                most_threads<Place::LINES>,
                                1,
                                INT_MAX};
    team_plan plan = Place::IS_LONE ? plan_lone(call->cuda, view, traits)
                                    : plan_columns(call->cuda, view, traits, 1);
    typename Folder::total *partials = nullptr;

    if (plan.parts.value > 1) {
        TD_TRY(call->workspace(call, &partials, plan.lines * plan.parts.value * sizeof *partials,
                               error));
        launch(call->cuda, scan_columns<Folder, Place>, plan.shape(), job, plan, partials, true);
        plan.ahead = {};
    }
    launch(call->cuda, scan_columns<Folder, Place>, plan.shape(), job, plan, partials, false);
    return TD_OK;
}

template <typename Folder>
td_status scan(td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const fold_job job(call, view.size);

    if (view.inner == 1 && view.size > row_packet<Folder>) {
        return launch_rows<Folder>(call, job, view.outer, view.size, error);
    }
    return with_place<typename Folder::element>(call->cuda, view, [&](auto *place) {
        return launch_columns<Folder, std::remove_pointer_t<decltype(place)>>(call, job, view,
                                                                              error);
    });
}

} // namespace

td_status td_scan_on_cuda(td_op_call *call, td_error *error)
{
    td_status status = TD_OK;

    with_folded_type(call->inputs[0].dtype, [&](auto type) {
        status = call->op == TD_OP_cumprod ? scan<totalling<decltype(type), true>>(call, error)
                                           : scan<totalling<decltype(type), false>>(call, error);
    });
    return status;
}
