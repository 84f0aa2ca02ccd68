// How reductions and running totals share out their lines.
//
// A team is [depth, breadth] threads of one block: `breadth` side by side on neighbouring lines,
// and `depth` along each. Where the lines are too few to fill the device, they are cut into parts,
// each with a team of its own. The shape and the device fix every order of adding.
#ifndef TD_CUDA_OPS_FOLDS_TEAMS_CUH
#define TD_CUDA_OPS_FOLDS_TEAMS_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/folds/inbox.cuh"
#include "kernels/cuda/ops/lookahead.cuh"
#include "kernels/ops/shapes/lines.h"

constexpr int MOST_THREADS = 512;
constexpr int WIDE = 4; // the lines of a thread that takes several

// In a block.
template <int Lines>
constexpr int most_threads = Lines == 1 ? MOST_THREADS : OP_THREADS;

// The most aligned packets of `length` elements that one of a tensor's rows touches.
inline int64_t packets_touched(int64_t size, int length)
{
    const int64_t unit = size & -size; // rows begin at its multiples

    return TD_DIVIDE_UP(size + TD_MAX(length - unit, 0), length);
}

inline int power_of_two_for(int64_t count, int most)
{
    int power = 1;

    while (power < count && power < most) {
        power *= 2;
    }
    return power;
}

// So many keep the memory busy.
inline int64_t enough_threads(const td_cuda_lane *lane)
{
    return int64_t(lane->multiprocessors) * 1024;
}

// What the planning needs to know of a kernel.
struct team_traits {
    int element_bytes;
    int lines; // of a thread
    int batch; // the places of each that it reads in a round
    int most_threads;
    int most_joined;     // the parts that one launch can join
    int64_t most_rounds; // in a part
};

struct team_plan {
    td_axis_view view;
    int64_t lines;
    long_divisor inner;
    divisor short_inner; // for lone threads
    int breadth = 1;     // these two are powers of two
    int depth = 1;
    int team_bits;    // log2(breadth * depth)
    int breadth_bits; // log2(breadth)
    int span = 1;     // a team's lines
    int threads;      // of a block
    unsigned blocks;
    divisor parts; // neighbouring blocks take those of the same lines
    int64_t part_size;
    bool is_clustered; // a cluster takes all the parts, and joins them
    lookahead ahead;

    explicit team_plan(td_axis_view of) : view(of), lines(of.outer * of.inner), inner(of.inner)
    {
    }

    int64_t threads_of_part() const
    {
        return TD_DIVIDE_UP(lines, span) * breadth * depth;
    }

    // For lines of `batches`. A second launch takes as long as a few rounds of reading.
    int64_t parts_to_fill(const td_cuda_lane *lane, const team_traits &traits,
                          int64_t batches) const
    {
        const int64_t rounds = TD_DIVIDE_UP(batches, depth);
        const int64_t wanted = TD_MAX(TD_MIN(enough_threads(lane) / threads_of_part(), rounds), 1);
        const int64_t joined = TD_MIN(wanted, traits.most_joined);
        const int64_t saved = TD_DIVIDE_UP(rounds, joined) - TD_DIVIDE_UP(rounds, wanted);

        if (saved >= 2 && 2 * joined * threads_of_part() <= enough_threads(lane)) {
            return wanted;
        }
        return joined;
    }

    // Once the team has its shape.
    void settle(const td_cuda_lane *lane, const team_traits &traits, int64_t batches,
                int64_t wanted_parts)
    {
        const int64_t rounds = TD_MAX(TD_DIVIDE_UP(batches, depth), 1);
        const int64_t part_rounds = TD_MIN(TD_DIVIDE_UP(rounds, wanted_parts), traits.most_rounds);
        const int team = breadth * depth;

        team_bits = __builtin_ctz(team);
        breadth_bits = __builtin_ctz(breadth);
        threads = TD_MAX(team, threads_of_part() < enough_threads(lane) ? 4 * WARP : OP_THREADS);
        parts = unsigned(TD_DIVIDE_UP(rounds, part_rounds));
        part_size = part_rounds * depth * traits.batch;
        blocks = unsigned(TD_DIVIDE_UP(threads_of_part(), threads) * parts.value);
        is_clustered = parts.value > 1 && int(parts.value) <= traits.most_joined && team == threads;
        ahead = lookahead(lines * view.size * traits.element_bytes / 16, blocks);
    }

    launch_shape shape() const
    {
        return {blocks, threads, 0, is_clustered ? parts.value : 1};
    }
};

// For threads that read along columns. A team is at least `least_depth` deep.
inline team_plan plan_columns(const td_cuda_lane *lane, td_axis_view view,
                              const team_traits &traits, int least_depth)
{
    team_plan plan(view);
    const int64_t batches = TD_MAX(TD_DIVIDE_UP(view.size, traits.batch), 1);
    const int to_fill = power_of_two_for(enough_threads(lane) * traits.lines / plan.lines / 2 + 1,
                                         traits.most_threads);
    const int wanted_depth =
        power_of_two_for(TD_MAX(TD_MIN(batches, to_fill), least_depth), traits.most_threads);
    const int broadest = power_of_two_for(TD_DIVIDE_UP(view.inner, traits.lines), WARP);
    const auto shape_team = [&](int breadth, int threads) {
        plan.depth = TD_MIN(wanted_depth, threads / breadth);
        plan.breadth = plan.depth == 1 ? WARP : breadth;
        plan.span = plan.breadth * traits.lines;
        if (plan.depth > 1 && view.inner < plan.span) {
            plan.span -= int(plan.span % view.inner);
        }
        return plan.parts_to_fill(lane, traits, batches);
    };

    // A narrower team can be deeper, which may spare the second launch. Only a small tensor can
    // afford to use a part of each sector that it reads.
    const int narrowest_bytes = plan.lines * view.size <= 4 * enough_threads(lane) ? 8 : 32;
    int breadth = broadest;

    while (breadth > 1 && breadth * wanted_depth > OP_THREADS &&
           breadth * traits.lines * traits.element_bytes > narrowest_bytes) {
        breadth /= 2;
    }

    const bool fits_block = batches * breadth <= traits.most_threads;
    int64_t parts = shape_team(breadth, fits_block ? traits.most_threads : OP_THREADS);

    if (parts > traits.most_joined) {
        parts = shape_team(breadth, traits.most_threads);
    }
    if (parts > traits.most_joined || batches > 2 * plan.depth * parts) {
        parts = shape_team(broadest, OP_THREADS);
    }
    plan.settle(lane, traits, batches, parts);
    return plan;
}

// For threads that take WIDE short lines each, from end to end.
inline team_plan plan_lone(const td_cuda_lane *lane, td_axis_view view, const team_traits &traits)
{
    team_plan plan(view);

    plan.short_inner = unsigned(view.inner);
    plan.breadth = WARP;
    plan.span = WARP * WIDE;
    plan.settle(lane, traits, TD_DIVIDE_UP(view.size, traits.batch), 1);
    return plan;
}

template <typename Value>
__device__ inline Value of_other_lane(Value value, int bit)
{
    uint32_t words[sizeof value / 4];

    memcpy(words, &value, sizeof value);
#pragma unroll
    for (uint32_t &word : words) {
        word = __shfl_xor_sync(ALL_LANES, word, bit);
    }
    memcpy(&value, words, sizeof value);
    return value;
}

// Merges the lanes whose numbers differ in the bits from `low` up to `high`.
template <typename Folder, typename Total>
__device__ inline Total merge_lanes(Total total, int low = 1, int high = WARP)
{
#pragma unroll 1
    for (int bit = low; bit < min(high, WARP); bit *= 2) {
        total = Folder::merge(total, of_other_lane(total, bit));
    }
    return total;
}

#endif
