// reshape and slice, and the copy that they share with transpose.
#include "kernels/cuda/movement/strided.cuh"

#include "kernels/cuda/movement/copy.cuh"
#include "kernels/ops/shapes/movement.h"

namespace
{

// A source is a sum with a term for each axis: how often the axes inside it have wrapped, times the
// jump that each wrap makes.
template <typename Index>
struct strided_map {
    static constexpr bool USES_INDICES = false;
    static constexpr int USUAL_RANK = 4;

    const void *first;
    int rank;
    divisor_for<Index> dims[TD_MAX_RANK];
    Index jumps[TD_MAX_RANK] = {};

    strided_map(const strided_view &view) : first(view.first), rank(view.axes.rank)
    {
        const td_permutation &axes = view.axes;

        for (int axis = 0; axis < rank; axis++) {
            dims[axis] = Index(axes.dims[axis]);
            jumps[axis] = axes.in_strides[axis];
            jumps[axis] -= axis ? axes.in_strides[axis - 1] * axes.dims[axis - 1] : 0;
        }
    }

    __device__ source_run<Index> locate(Index i) const
    {
        const Index length = jumps[0] == 1 ? dims[0].value - i % dims[0] : 1;
        Index offset = i * jumps[0];

#pragma unroll
        for (int axis = 1; axis < USUAL_RANK; axis++) {
            i = i / dims[axis - 1];
            offset += i * jumps[axis];
        }
#pragma unroll 1
        for (int axis = USUAL_RANK; axis < rank; axis++) {
            i = i / dims[axis - 1];
            offset += i * jumps[axis];
        }
        return {first, std::make_signed_t<Index>(offset), length};
    }
};

// Axes of size 1 are left out, and one that continues the axis inside it joins that.
void add_axis(td_permutation *axes, int64_t dim, int64_t stride)
{
    const int last = axes->rank - 1;

    if (axes->dims[last] == 1) {
        axes->dims[last] = dim;
        axes->in_strides[last] = stride;
    } else if (stride == axes->dims[last] * axes->in_strides[last]) {
        axes->dims[last] *= dim;
    } else if (dim > 1) {
        axes->dims[axes->rank] = dim;
        axes->in_strides[axes->rank++] = stride;
    }
}

} // namespace

strided_view::strided_view(const td_tensor *x, int64_t start, const td_permutation &axes)
    : first(static_cast<const char *>(x->data) + start * td_dtype_size(x->dtype)),
      unit_size(td_dtype_size(x->dtype)), axes(axes)
{
    int64_t measures = axes.in_strides[0] == 1 ? start | axes.dims[0] : 1;

    for (int axis = 1; axis < axes.rank; axis++) {
        measures |= axes.in_strides[axis];
    }

    const int64_t factor = elements_in_unit(measures, unit_size);
    unit_size *= factor;
    this->axes.dims[0] /= factor;
    for (int axis = 1; axis < axes.rank; axis++) {
        this->axes.in_strides[axis] /= factor;
        this->axes.out_strides[axis] /= factor;
    }
}

void copy_strided(const td_op_call *call, const strided_view &view)
{
    const copy_extent extent = {
        call->outputs[0].data,
        view.unit_size,
        int64_t(td_tensor_bytes(&call->outputs[0]) / view.unit_size),
        int64_t(td_tensor_bytes(&call->inputs[0]) / view.unit_size),
        view.axes.in_strides[0] == 1 ? view.axes.dims[0] : 1,
    };

    launch_copy<strided_map>(call->cuda, {call->cuda, extent}, view);
}

td_status td_reshape_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *x = &call->inputs[0];

    copy_strided(call, {x, 0, {1, {td_element_count(x)}, {1}, {}}});
    return TD_OK;
}

td_status td_slice_on_cuda(td_op_call *call, td_error *)
{
    const td_block_copy plan = td_plan_slice(call);
    td_permutation axes = {1, {plan.length}, {1}, {}};

    add_axis(&axes, plan.blocks, plan.in_step);
    add_axis(&axes, plan.rows, plan.in_pitch);
    copy_strided(call, {&call->inputs[0], plan.in_start, axes});
    return TD_OK;
}
