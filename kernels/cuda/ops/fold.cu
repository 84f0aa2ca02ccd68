// Reductions and running totals.
//
// A block is [groups, depth, breadth] threads: `breadth` neighbouring lines side by side, `depth`
// threads along each, and as many such groups as fit. Where the lines are too few to fill the
// device they are cut into parts, whose totals a first kernel finds. Every order of adding is
// fixed.
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/ops/fold.h"
#include "kernels/ops/shapes/lines.h"

namespace
{

constexpr int BATCH = 8; // the neighbouring places that a thread takes at a time
constexpr int ENOUGH_BLOCKS = 1024;

struct fold_plan {
    td_fold fold;
    td_axis_view view;
    any_elements x;
    any_elements factors;
    any_elements out;
    int breadth;
    int depth;
    int parts;
    int64_t part_size;    // a multiple of depth * BATCH
    td_partial *partials; // with several parts: [lines, parts]
};

struct fold_place {
    int64_t line;
    int64_t start; // the line's first element
    int64_t from;  // the places of this block's part
    int64_t to;    // which for a thread beyond the last line are none
    int level;     // along the line, below `depth`
    bool has_line;

    __device__ explicit fold_place(const fold_plan &plan)
    {
        const int64_t group = thread_index() / (plan.breadth * plan.depth);

        line = group * plan.breadth + threadIdx.x % plan.breadth;
        has_line = line < plan.view.outer * plan.view.inner;
        start = td_line_start(&plan.view, line);
        from = blockIdx.y * plan.part_size;
        to = has_line ? min(from + plan.part_size, plan.view.size) : 0;
        level = threadIdx.x / plan.breadth % plan.depth;
    }
};

template <td_fold_kind Kind, bool Integers>
struct folder {
    using value = std::conditional_t<Integers, int64_t, double>;

    __device__ static td_partial empty()
    {
        return td_empty_partial(Kind);
    }

    __device__ static td_partial merge(td_partial a, td_partial b)
    {
        return td_merge_partials(Kind, a, b);
    }

    __device__ static td_term term(value number)
    {
        td_term result;

        memcpy(&result, &number, sizeof result);
        return result;
    }

    __device__ static void read(value (&values)[BATCH], any_elements tensor, int64_t first,
                                int64_t stride, int count)
    {
        tensor.visit([&](const auto *elements) {
            if constexpr (!Integers || !is_real<std::decay_t<decltype(*elements)>>) {
                if (stride == 1 && count == BATCH && first % BATCH == 0) {
                    return load_values(values, elements + first);
                }
#pragma unroll
                for (int i = 0; i < BATCH; i++) {
                    values[i] = convert<value>(elements[first + min(i, count - 1) * stride]);
                }
            }
        });
    }

    // The places from `place` on, each as a partial of its own. Those past the part are empty.
    __device__ static void read_batch(td_partial (&batch)[BATCH], const fold_plan &plan,
                                      const fold_place &at, int64_t place, td_term pivot)
    {
        constexpr bool is_sum = Kind == TD_FOLD_SUM || Kind == TD_FOLD_INTEGER_SUM;
        const int count = int(max(min(at.to - place, int64_t(BATCH)), int64_t(0)));
        const int64_t first = at.start + place * plan.view.inner;
        value values[BATCH] = {};
        value factors[BATCH] = {};

        if (count > 0) {
            read(values, plan.x, first, plan.view.inner, count);
        }
        if (is_sum && count > 0 && plan.fold.has_factor) {
            read(factors, plan.factors, first, plan.view.inner, count);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            td_term one = term(values[i]);

            if (is_sum && (plan.fold.has_factor || plan.fold.squares)) {
                one = td_multiply_terms(Integers, one, plan.fold.squares ? one : term(factors[i]));
            }
            batch[i] = i < count ? td_partial_of(Kind, &plan.fold, one, place + i, pivot) : empty();
        }
    }

    // Returns the total of the line's threads, and sets `before` to that of those at lower levels.
    __device__ static td_partial along_line(td_partial own, td_partial *before,
                                            const fold_plan &plan, const fold_place &at)
    {
        __shared__ td_partial shared[OP_THREADS];

        *before = empty();
        for (int bit = 1; bit < plan.depth; bit *= 2) {
            const int distance = bit * plan.breadth;
            const td_partial other =
                distance < WARP ? shuffle(own, distance) : swap(own, distance, shared);

            if (at.level & bit) {
                *before = merge(other, *before);
            }
            own = at.level & bit ? merge(other, own) : merge(own, other);
        }
        return own;
    }

    __device__ static td_partial shuffle(td_partial own, int distance)
    {
        own.first.integer = __shfl_xor_sync(ALL_LANES, own.first.integer, distance);
        own.second.integer = __shfl_xor_sync(ALL_LANES, own.second.integer, distance);
        return own;
    }

    __device__ static td_partial swap(td_partial own, int distance, td_partial *shared)
    {
        __syncthreads();
        shared[threadIdx.x] = own;
        __syncthreads();
        return shared[threadIdx.x ^ distance];
    }

    // The total of a line's first `parts` parts.
    __device__ static td_partial of_parts(const fold_plan &plan, const fold_place &at, int parts)
    {
        td_partial total = empty();
        td_partial before;

        for (int part = at.level; at.has_line && part < parts; part += plan.depth) {
            total = merge(total, plan.partials[at.line * plan.parts + part]);
        }
        return along_line(total, &before, plan, at);
    }
};

__device__ inline void store_term(const fold_plan &plan, int64_t index, td_term term)
{
    if (plan.fold.gives_integers) {
        plan.out.store(index, term.integer);
    } else {
        plan.out.store(index, term.real);
    }
}

template <typename Folder>
__global__ void __launch_bounds__(OP_THREADS, 4) fold_parts(const __grid_constant__ fold_plan plan)
{
    const fold_place at(plan);
    td_partial total = Folder::empty();
    td_partial before;
    td_term pivot = {};

    if (plan.fold.kind == TD_FOLD_MOMENTS && at.from < at.to) {
        pivot.real = plan.x.load<double>(at.start);
    }
    for (int64_t place = at.from + at.level * BATCH; place < at.to; place += plan.depth * BATCH) {
        td_partial batch[BATCH];

        Folder::read_batch(batch, plan, at, place, pivot);
#pragma unroll
        for (const td_partial &one : batch) {
            total = Folder::merge(total, one);
        }
    }
    total = Folder::along_line(total, &before, plan, at);
    if (at.has_line && at.level == 0 && plan.parts > 1) {
        plan.partials[at.line * plan.parts + blockIdx.y] = total;
    } else if (at.has_line && at.level == 0) {
        store_term(plan, at.line, td_fold_result(&plan.fold, total));
    }
}

template <typename Folder>
__global__ void join_parts(const __grid_constant__ fold_plan plan)
{
    const fold_place at(plan);
    const td_partial total = Folder::of_parts(plan, at, plan.parts);

    if (at.has_line && at.level == 0) {
        store_term(plan, at.line, td_fold_result(&plan.fold, total));
    }
}

template <typename Value>
__device__ inline void write_batch(const fold_plan &plan, const Value (&values)[BATCH],
                                   int64_t first, int64_t count)
{
    plan.out.visit([&](auto *elements) {
        using T = std::decay_t<decltype(*elements)>;

        if constexpr (is_real<Value> ? is_real<T> : std::is_same_v<T, int64_t>) {
            if (plan.view.inner == 1 && count >= BATCH && first % BATCH == 0) {
                return store_values(elements + first, values);
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (i < count) {
                    elements[first + i * plan.view.inner] = convert<T>(values[i]);
                }
            }
        }
    });
}

template <typename Folder>
__global__ void __launch_bounds__(OP_THREADS, 4) scan_parts(const __grid_constant__ fold_plan plan)
{
    const fold_place at(plan);
    const int64_t end = min(at.from + plan.part_size, plan.view.size);
    td_partial carried = blockIdx.y > 0 ? Folder::of_parts(plan, at, blockIdx.y) : Folder::empty();

    for (int64_t round = at.from; round < end; round += plan.depth * BATCH) {
        const int64_t place = round + at.level * BATCH;
        typename Folder::value totals[BATCH];
        td_partial batch[BATCH];
        td_partial before;

        Folder::read_batch(batch, plan, at, place, {});
#pragma unroll
        for (int i = 1; i < BATCH; i++) {
            batch[i] = Folder::merge(batch[i - 1], batch[i]);
        }

        const td_partial of_round = Folder::along_line(batch[BATCH - 1], &before, plan, at);

        before = Folder::merge(carried, before);
        carried = Folder::merge(carried, of_round);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            const td_term total = Folder::merge(before, batch[i]).first;

            memcpy(&totals[i], &total, sizeof total);
        }
        write_batch(plan, totals, at.start + place * plan.view.inner, at.to - place);
    }
}

int power_of_two_for(int64_t count, int most)
{
    int power = 1;

    while (power < count && power < most) {
        power *= 2;
    }
    return power;
}

unsigned blocks_across_lines(const fold_plan &plan)
{
    return unsigned(TD_DIVIDE_UP(plan.view.outer * plan.view.inner, OP_THREADS / plan.depth));
}

td_status plan_fold(fold_plan *plan, td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const int64_t lines = view.outer * view.inner;
    const int64_t batches = TD_DIVIDE_UP(view.size, BATCH);

    plan->fold = td_fold_of(call, view.size);
    plan->view = view;
    plan->x = call->inputs[0];
    plan->factors = call->inputs[plan->fold.has_factor];
    plan->out = call->outputs[0];
    plan->breadth = power_of_two_for(view.inner, 2 * WARP);

    // With lines to spare, a warp's worth of threads take each, and need no barrier.
    const bool has_many = lines * WARP >= int64_t(ENOUGH_BLOCKS) * OP_THREADS && plan->breadth == 1;

    plan->depth = power_of_two_for(batches, has_many ? WARP : OP_THREADS / plan->breadth);

    const int64_t rounds = TD_MAX(TD_DIVIDE_UP(batches, plan->depth), 1);
    const int64_t wanted = TD_DIVIDE_UP(ENOUGH_BLOCKS, blocks_across_lines(*plan));
    const int64_t part_rounds = TD_MAX(TD_DIVIDE_UP(rounds, wanted), 4);

    plan->parts = int(TD_DIVIDE_UP(rounds, part_rounds));
    plan->part_size = part_rounds * plan->depth * BATCH;
    plan->partials = nullptr;
    return plan->parts > 1 ? call->workspace(call, &plan->partials,
                                             lines * plan->parts * sizeof(td_partial), error)
                           : TD_OK;
}

template <td_fold_kind Kind, bool Integers>
void launch_fold(const td_op_call *call, const fold_plan &plan, bool scans)
{
    using Folder = folder<Kind, Integers>;

    constexpr bool can_scan =
        Kind != TD_FOLD_MOMENTS && Kind != TD_FOLD_EXTREME && Kind != TD_FOLD_INTEGER_EXTREME;
    const unsigned across = blocks_across_lines(plan);
    const launch_shape by_part = {dim3(across, plan.parts), OP_THREADS};

    if (!scans || plan.parts > 1) {
        launch_op(call->cuda, fold_parts<Folder>, by_part, plan);
    }
    if (!scans && plan.parts > 1) {
        launch_op(call->cuda, join_parts<Folder>, {across, OP_THREADS}, plan);
    }
    if constexpr (can_scan) {
        if (scans) {
            launch_op(call->cuda, scan_parts<Folder>, by_part, plan);
        }
    }
}

td_status run_fold(td_op_call *call, bool scans, td_error *error)
{
    fold_plan plan;

    TD_TRY(plan_fold(&plan, call, error));
    switch (plan.fold.kind) {
#define LAUNCH_AS(kind, takes_integers)                                                            \
    case kind:                                                                                     \
        launch_fold<kind, takes_integers>(call, plan, scans);                                      \
        break;
        TD_FOLDS(LAUNCH_AS)
#undef LAUNCH_AS
    }
    return TD_OK;
}

} // namespace

td_status td_reduce_on_cuda(td_op_call *call, td_error *error)
{
    return run_fold(call, false, error);
}

td_status td_scan_on_cuda(td_op_call *call, td_error *error)
{
    return run_fold(call, true, error);
}
