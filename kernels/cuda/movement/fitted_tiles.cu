// Transposes with short axes, in tiles whose shape is fitted to them.
//
// A tile is a matrix of cells. A cell is the innermost axis if that stays, and else one unit. The
// rows run over the one or two axes that come next in the output, and the columns likewise in the
// input. So a row is dense in the input, and a column in the output.
#include <math.h>

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/movement/tiles.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/lookahead.cuh"

namespace
{

constexpr int LONG_STRETCH = 256; // bytes. A side that has fewer takes a second axis

constexpr int BATCH = 4; // units that a thread takes with no branch between them

template <typename Unit>
constexpr int MOST_DEPTH = sizeof(Unit) <= 4 ? 16 : 64 / sizeof(Unit); // units for each thread

// The rows or the columns.
struct side {
    unsigned size;
    unsigned in_tile;
    divisor tiles;
    divisor stretch;  // the units of `in_tile` cells, which are no more than a block's threads
    unsigned abreast; // the stretches that those take at a time

    // Where they lie in the tensor in which they are not neighbours.
    divisor inner;
    unsigned stride;
    unsigned jump; // when the inner axis wraps

    __device__ unsigned offset_of(unsigned i) const
    {
        return i * stride + i / inner * jump;
    }

    void cut(unsigned most, unsigned cell)
    {
        in_tile = size <= most ? size : most >= 32 ? most / 16 * 16 : most;
        tiles = TD_DIVIDE_UP(size, in_tile);
        stretch = in_tile * cell;
        abreast = OP_THREADS / stretch.value;
    }
};

struct outer_axis {
    divisor size;
    unsigned in_stride;
    unsigned out_stride;
};

struct tiling {
    divisor cell;
    side rows;
    side columns;
    bool asks_early;
    int outer_rank;
    outer_axis outer[TD_MAX_RANK];
};

// A thread keeps its place along the stretches of one side, and takes every so many of them.
template <int Depth>
struct stretch_walk {
    unsigned place;
    unsigned first;
    unsigned step;
    unsigned count;
    unsigned end; // 0 for a thread that has none

    __device__ stretch_walk(const side &along, unsigned length, unsigned count)
        : place(threadIdx.x % along.stretch), first(threadIdx.x / along.stretch),
          step(along.abreast), count(count), end(place < length && first < step ? count : 0)
    {
    }

    // Calls `function` with a number below Depth, a stretch of the tile, and whether that is this
    // thread's to take.
    template <typename Function>
    __device__ void for_each(Function function) const
    {
#pragma unroll
        for (int u = 0; u < Depth; u++) {
            if (u % BATCH == 0 && u * step >= count) {
                break;
            }
            function(u, min(first + u * step, count - 1), first + u * step < end);
        }
    }
};

template <typename Unit>
__global__ void __launch_bounds__(OP_THREADS)
    turn_cells(Unit *out, const Unit *in, const __grid_constant__ tiling plan)
{
    constexpr int DEPTH = MOST_DEPTH<Unit>;
    __shared__ Unit tile[(DEPTH + 1) * OP_THREADS];
    __shared__ unsigned row_offsets[OP_THREADS];
    __shared__ unsigned column_offsets[OP_THREADS];
    const side &rows = plan.rows;
    const side &columns = plan.columns;
    const unsigned cell = plan.cell.value;
    const unsigned pitch = columns.stretch.value | 1;
    const unsigned top = blockIdx.x % rows.tiles * rows.in_tile;
    const unsigned left = blockIdx.x / rows.tiles % columns.tiles * columns.in_tile;
    const unsigned height = min(rows.size - top, rows.in_tile);
    const unsigned width = min(columns.size - left, columns.in_tile);
    unsigned matrix = blockIdx.x / rows.tiles / columns.tiles;
    unsigned in_corner = left * cell;
    unsigned out_corner = top * cell;

#pragma unroll 1
    for (int axis = 0; axis < plan.outer_rank; axis++) {
        const outer_axis &outer = plan.outer[axis];

        in_corner += matrix % outer.size * outer.in_stride;
        out_corner += matrix % outer.size * outer.out_stride;
        matrix = matrix / outer.size;
    }
    row_offsets[threadIdx.x] = in_corner + rows.offset_of(top + threadIdx.x);
    column_offsets[threadIdx.x] = out_corner + columns.offset_of(left + threadIdx.x);
    __syncthreads();

    const stretch_walk<DEPTH> reads(columns, width * cell, height);
    const stretch_walk<DEPTH> writes(rows, height * cell, width);
    const Unit *source = in + min(reads.place, width * cell - 1);
    const Unit *turned = tile + (writes.place / plan.cell * (pitch - cell) + writes.place);
    Unit *target = out + writes.place;
    Unit units[DEPTH];

    if (plan.asks_early) {
        reads.for_each([&](int, unsigned row, bool is_own) {
            if (is_own) {
                prefetch(source + row_offsets[row]);
            }
        });
    }
    take_turn();
    reads.for_each([&](int u, unsigned row, bool) { units[u] = source[row_offsets[row]]; });
    reads.for_each([&](int u, unsigned row, bool is_own) {
        if (is_own) {
            tile[row * pitch + reads.place] = units[u];
        }
    });
    __syncthreads();
    writes.for_each([&](int, unsigned column, bool is_own) {
        const Unit unit = turned[column * cell];
        Unit *address = target + column_offsets[column];

        if (is_own) {
            *address = unit;
        }
    });
}

// Gives the permutation's axes to the cell and the sides. The rest stay outside the tiles.
class axis_picker
{
    const td_permutation &axes;
    bool is_taken[TD_MAX_RANK] = {};

    // The free axis that has this stride, or -1.
    int take(const int64_t *strides, int64_t stride)
    {
        for (int axis = 0; axis < axes.rank; axis++) {
            if (!is_taken[axis] && strides[axis] == stride) {
                is_taken[axis] = true;
                return axis;
            }
        }
        return -1;
    }

  public:
    int64_t cell = 1;

    axis_picker(const td_permutation &axes) : axes(axes)
    {
        if (axes.in_strides[0] == 1) {
            is_taken[0] = true;
            cell = axes.dims[0];
        }
    }

    // A side's cells are neighbours by the `dense` strides, and lie apart by the `other` ones.
    side start_side(const int64_t *dense, const int64_t *other)
    {
        const int axis = take(dense, cell);
        side started = {};

        started.size = unsigned(axes.dims[axis]);
        started.inner = started.size;
        started.stride = unsigned(other[axis]);
        return started;
    }

    void lengthen(side *own, size_t unit_size, const int64_t *dense, const int64_t *other)
    {
        const int64_t units = own->size * cell;
        const int axis = units * unit_size < LONG_STRETCH ? take(dense, units) : -1;

        if (axis >= 0) {
            own->jump = unsigned(other[axis]) - own->size * own->stride;
            own->size *= unsigned(axes.dims[axis]);
        }
    }

    // Returns the number of matrices.
    unsigned leave_rest(tiling *plan) const
    {
        unsigned count = 1;

        for (int axis = 0; axis < axes.rank; axis++) {
            if (!is_taken[axis]) {
                plan->outer[plan->outer_rank++] = {unsigned(axes.dims[axis]),
                                                   unsigned(axes.in_strides[axis]),
                                                   unsigned(axes.out_strides[axis])};
                count *= unsigned(axes.dims[axis]);
            }
        }
        return count;
    }
};

// About square, unless a side is short: then that is whole, and the other takes the room. No thread
// may have more than `depth` units to read, or to write.
void fit_tile(tiling *plan, unsigned depth)
{
    const unsigned cell = plan->cell.value;
    const unsigned longest = OP_THREADS / cell;
    const unsigned square = unsigned(sqrt(depth * longest));
    const bool is_flat = plan->rows.size <= plan->columns.size;
    side &shorter = is_flat ? plan->rows : plan->columns;
    side &longer = is_flat ? plan->columns : plan->rows;

    shorter.cut(TD_MIN(shorter.size <= 2 * square ? shorter.size : square, longest), cell);
    longer.cut(TD_MIN(depth * shorter.abreast, longest / TD_DIVIDE_UP(shorter.in_tile, depth)),
               cell);
}

} // namespace

void transpose_fitted_tiles(const td_op_call *call, const strided_view &view)
{
    const td_permutation &axes = view.axes;
    const size_t bytes = td_tensor_bytes(&call->inputs[0]);
    axis_picker picker(axes);
    tiling plan = {};

    plan.asks_early = pays_to_ask_early(bytes);
    plan.cell = unsigned(picker.cell);
    plan.rows = picker.start_side(axes.out_strides, axes.in_strides);
    plan.columns = picker.start_side(axes.in_strides, axes.out_strides);
    picker.lengthen(&plan.rows, view.unit_size, axes.out_strides, axes.in_strides);
    picker.lengthen(&plan.columns, view.unit_size, axes.in_strides, axes.out_strides);

    const unsigned matrices = picker.leave_rest(&plan);
    with_size(view.unit_size, [&](auto unit) {
        using Unit = decltype(unit);

        // A small tensor takes smaller tiles, so that every multiprocessor has some.
        const int64_t filling =
            TD_DIVIDE_UP(bytes / sizeof(Unit), 2 * OP_THREADS * call->cuda->multiprocessors);

        fit_tile(&plan, TD_MIN(TD_ROUND_UP(filling, BATCH), MOST_DEPTH<Unit>));
        launch(call->cuda, turn_cells<Unit>,
               {matrices * plan.rows.tiles.value * plan.columns.tiles.value, OP_THREADS},
               static_cast<Unit *>(call->outputs[0].data), static_cast<const Unit *>(view.first),
               plan);
    });
}
