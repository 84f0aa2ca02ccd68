// Convolutions, transposed ones and filters' gradients as gathered products, straight from planar
// tensors of any sizes. Where tiles are few, blocks share each sum, and a second kernel adds their
// parts in a fixed order.
#include "kernels/cuda/images/direct/direct.h"
#include "kernels/cuda/images/direct/gather_block.cuh"

namespace gather
{
namespace
{

// Of one group, in the phase that has the most.
struct product_sizes {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int64_t phases = 1;
    int64_t groups;

    product_sizes(const td_cuda_convolution &convolution) : groups(convolution.groups)
    {
        const td_view &placed = convolution.views[placed_role(convolution)];
        int64_t places = placed.images;
        int64_t terms = convolution.views[gathered_role(convolution)].channels / groups;

        for (int i = 0; i < TD_IMAGE_AXES; i++) {
            const td_window &window = convolution.windows[i];
            const int64_t split = convolution.result == TD_IMAGE ? window.stride : 1;

            places *= TD_DIVIDE_UP(placed.sizes[i], split);
            terms *= TD_DIVIDE_UP(window.taps, split);
            phases *= split;
        }
        rows = placed.channels / groups;
        columns = convolution.result == TD_FILTER ? terms : places;
        depth = convolution.result == TD_FILTER ? places : terms;
    }

    int64_t results() const
    {
        return groups * rows * phases * columns;
    }

    int64_t tiles(const tile_shape &tile) const
    {
        return TD_DIVIDE_UP(rows, tile.rows) * phases * TD_DIVIDE_UP(columns, tile.columns);
    }
};

constexpr int64_t MAX_PARTIAL_SUMS = 1 << 23;
constexpr int MAX_ROUNDS = 6; // of blocks on a multiprocessor, that splitting the sums aims for

// Blocks that start early crowd onto the first multiprocessors to be free. A long kernel loses more
// by that than it gains.
constexpr int LONG_CYCLES = 40000;

// In cycles, fitted to timings on an H200.
struct costs {
    double launch;
    double dense_element;
    double image_element;
    double product;
    double block;
    double result;
    double step_wait; // these two overlap among the blocks on a multiprocessor
    double block_wait;
    double second_launch;
    double partial_sum;
};

constexpr costs OF_16_BITS = {810, 0.122, 0.077, 0.0007, 170, 0.247, 610, 1090, 1870, 0.0031};
constexpr costs OF_F32 = {790, 0.096, 0.048, 0.0098, 530, 0.155, 660, 660, 2030, 0.0036};

double cycles_of(const product_sizes &sizes, const tile_shape &tile, int parts, bool is_f32,
                 int multiprocessors)
{
    const costs &of = is_f32 ? OF_F32 : OF_16_BITS;
    const double steps = double(TD_DIVIDE_UP(sizes.depth, tile.depth * parts));
    const int64_t blocks = TD_DIVIDE_UP(sizes.tiles(tile) * sizes.groups * parts, multiprocessors);
    const int64_t waves = TD_DIVIDE_UP(blocks, tile.at_once(is_f32));
    const double results =
        double(TD_ROUND_UP(sizes.rows, 8) * tile.columns) / TD_DIVIDE_UP(sizes.rows, tile.rows);
    const double step = tile.depth * (tile.rows * of.dense_element +
                                      tile.columns * of.image_element + results * of.product);

    return of.launch + blocks * (steps * step + of.block + results * of.result) +
           waves * (steps * of.step_wait + of.block_wait) +
           (parts > 1 ? of.second_launch + double(sizes.results()) * parts * of.partial_sum : 0);
}

template <typename Bits, bool OVER_PLACES, int TILE = 0>
void launch_tile(const td_cuda_lane *lane, const td_gather_plan &plan, dim3 blocks,
                 const product_job &job)
{
    if constexpr (TILES[TILE].serves(sizeof(Bits) == 4)) {
        const size_t bytes = sizeof(typename block<Bits, TILE, OVER_PLACES>::memory);

        if (plan.tile == TILE) {
            launch(lane, convolve_gathered<Bits, TILE, OVER_PLACES>,
                   {blocks, THREADS, bytes, 1, plan.cycles < LONG_CYCLES}, job);
        }
    }
    if constexpr (TILE + 1 < TD_COUNT(TILES)) {
        launch_tile<Bits, OVER_PLACES, TILE + 1>(lane, plan, blocks, job);
    }
}

// A planar tensor's channels as rows.
matrix by_channel(const td_view &view, int64_t groups)
{
    return {view.data, int(view.channel_stride), int(view.channels / groups * view.channel_stride)};
}

product_job job_of(const td_cuda_convolution &convolution, const td_epilogue &epilogue,
                   const product_sizes &sizes, const td_gather_plan &plan, void *parts)
{
    const tile_shape &tile = TILES[plan.tile];
    const td_view &weights = convolution.views[TD_FILTER];
    const matrix filter = {
        weights.data,
        int(convolution.result == TD_IMAGE ? weights.channel_stride : weights.image_stride),
        int(weights.images / sizes.groups * weights.image_stride)};
    const matrix placed = by_channel(convolution.views[placed_role(convolution)], sizes.groups);

    return {geometry_of(convolution),
            convolution.result == TD_FILTER ? placed : filter,
            by_channel(convolution.views[gathered_role(convolution)], sizes.groups),
            convolution.result == TD_FILTER ? filter : placed,
            int(sizes.rows),
            unsigned(TD_DIVIDE_UP(sizes.rows, tile.rows)),
            unsigned(sizes.phases),
            int(TD_DIVIDE_UP(sizes.depth, tile.depth * plan.parts) * tile.depth),
            weights.dtype,
            epilogue,
            plan.parts > 1 ? static_cast<float *>(parts) : nullptr,
            int(sizes.columns)};
}

} // namespace
} // namespace gather

td_gather_plan td_cuda_plan_gather(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                   const td_epilogue *epilogue)
{
    using namespace gather;
    td_gather_plan plan = {0, 0, 0, INFINITY};

    if (!is_uniform(*convolution) || !planar_epilogue::takes(*epilogue) ||
        !has_geometry(*convolution) || convolution->groups > UINT16_MAX) {
        return plan;
    }
    const product_sizes sizes(*convolution);
    const bool is_f32 = convolution->views[TD_IMAGE].dtype == TD_F32;

    for (int tile = 0; tile < int(TD_COUNT(TILES)); tile++) {
        const int64_t steps = TD_DIVIDE_UP(sizes.depth, TILES[tile].depth);
        const int64_t tiles = sizes.tiles(TILES[tile]) * sizes.groups;

        // Each try fills the device once more.
        for (int rounds = 0; rounds <= MAX_ROUNDS && TILES[tile].serves(is_f32); rounds++) {
            const int64_t most =
                TD_MIN(rounds * lane->multiprocessors / tiles, MAX_PARTIAL_SUMS / sizes.results());
            const int parts = int(TD_DIVIDE_UP(steps, TD_DIVIDE_UP(steps, TD_MAX(most, 1))));
            const double cycles =
                cycles_of(sizes, TILES[tile], parts, is_f32, lane->multiprocessors);

            if (cycles < plan.cycles) {
                plan = {tile, parts, parts > 1 ? parts * sizes.results() * sizeof(float) : 0,
                        cycles};
            }
        }
    }
    return plan;
}

void td_cuda_convolve_gathered(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                               const td_epilogue *epilogue, const td_gather_plan *plan,
                               void *workspace)
{
    using namespace gather;
    const product_sizes sizes(*convolution);
    const product_job job = job_of(*convolution, *epilogue, sizes, *plan, workspace);
    const dim3 blocks(unsigned(sizes.tiles(TILES[plan->tile])), plan->parts,
                      unsigned(sizes.groups));
    const bool over_places = convolution->result == TD_FILTER;

    if (job.dtype == TD_F32) {
        (over_places ? launch_tile<uint32_t, true> : launch_tile<uint32_t, false>)(lane, *plan,
                                                                                   blocks, job);
    } else {
        (over_places ? launch_tile<uint16_t, true> : launch_tile<uint16_t, false>)(lane, *plan,
                                                                                   blocks, job);
    }
    if (plan->parts > 1) {
        const int sharers = lanes_for(plan->parts, 4);
        const parts_job parts = {unsigned(plan->parts), unsigned(sizes.results()),
                                 unsigned(sizes.columns), unsigned(sizes.rows), over_places};

        launch(lane, add_parts, {TD_DIVIDE_UP(parts.size, THREADS / sharers), THREADS}, job, parts,
               sharers);
    }
}
