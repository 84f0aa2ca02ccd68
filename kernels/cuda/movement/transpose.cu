// transpose: chooses between a plain copy by strides and two kinds of tile.
#include "kernels/cuda/movement/tiles.cuh"

namespace
{

constexpr int FEW_UNITS = 1 << 15;  // so few are quicker read out of order than waited for twice
constexpr int MANY_UNITS = 1 << 18; // fewer would leave multiprocessors with no wide tile
constexpr int SECTOR = 32;          // bytes that a read brings in
constexpr int FEW_STREAMS = 8;
constexpr int NEAR = 2048; // units of the output that one or two blocks fill
constexpr size_t IN_L2 = 24 << 20;

// The axis whose steps are `stride` apart in the input, or -1.
int axis_at(const td_permutation &axes, int64_t stride)
{
    for (int axis = 1; axis < axes.rank; axis++) {
        if (axes.in_strides[axis] == stride) {
            return axis;
        }
    }
    return -1;
}

// Whether filling the output in order makes good use of what it brings in from the input. A cell is
// the innermost axis if that stays, and else one unit.
bool reads_in_order(const strided_view &view)
{
    const td_permutation &axes = view.axes;
    const bool has_cells = axes.in_strides[0] == 1;
    const int64_t cell = has_cells ? axes.dims[0] : 1;
    const int columns = axis_at(axes, cell);

    if (columns < 0 || cell * view.unit_size >= SECTOR ||
        axes.out_strides[columns] <= FEW_STREAMS * cell) {
        return true;
    }

    // Neighbouring threads read a short step apart, and a cache still has what they skip when it
    // is wanted. Tiles of so few bytes across take more instructions than the reads that they save.
    const int64_t step = axes.in_strides[has_cells];
    const size_t step_bytes = step * view.unit_size;
    const size_t sweep_bytes = axes.out_strides[columns] / cell * step_bytes;
    const bool is_thin = step <= 3 || view.unit_size <= 2;
    if (step_bytes <= SECTOR &&
        (step_bytes <= 8 || sweep_bytes <= (step > FEW_STREAMS * cell ? 16 << 10
                                            : is_thin                 ? IN_L2
                                                                      : IN_L2 / 16))) {
        return true;
    }

    // Or a block's part of the output is whole stretches of the input.
    int64_t stretch = cell;
    for (int axis = columns; axis >= 0 && axes.out_strides[axis] * axes.dims[axis] <= NEAR;
         axis = axis_at(axes, stretch)) {
        stretch *= axes.dims[axis];
        stretch *= axes.in_strides[0] == stretch ? axes.dims[0] : 1;
    }
    return stretch * view.unit_size >= 2 * SECTOR;
}

// The shortest side that fills enough of a wide tile.
int shortest_wide_side(size_t unit_size, int64_t units)
{
    return units > INT32_MAX ? FEW_STREAMS : unit_size <= 2 ? 24 : 48;
}

} // namespace

td_status td_transpose_on_cuda(td_op_call *call, td_error *)
{
    const td_permutation plan = td_plan_permutation(call);
    const td_matrices matrices = td_view_matrices(&plan);
    const strided_view view(&call->inputs[0], 0, plan);
    const int64_t units = td_tensor_bytes(&call->inputs[0]) / view.unit_size;
    const int64_t shorter = plan.in_strides[0] == 1 ? 0 : TD_MIN(matrices.rows, matrices.columns);

    if (units <= FEW_UNITS || reads_in_order(view)) {
        copy_strided(call, view);
    } else if (units > MANY_UNITS && shorter >= shortest_wide_side(view.unit_size, units)) {
        transpose_wide_tiles(call, matrices);
    } else if (units <= INT32_MAX) {
        transpose_fitted_tiles(call, view);
    } else {
        copy_strided(call, view);
    }
    return TD_OK;
}
