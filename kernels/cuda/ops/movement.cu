// reshape, slice, concat, gather and scatter, on the GPU.
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/shapes/movement.h"

namespace
{

// A thread has this many loads in flight.
constexpr int UNITS = 4;

// Where each block is, when it is not at its own number.
struct block_places {
    any_elements indices;
    int64_t size = 0;
    td_fault *fault = nullptr;
    td_op_id op = TD_OP_gather;
    bool are_sources = false; // find_sources made them, and a block that has none is left as it is

    // Negative for an index that is out of range, and for no source.
    __device__ int64_t of(int64_t block, bool reports) const
    {
        if (!indices.data) {
            return block;
        }

        const int64_t index = indices.dtype == TD_I64 ? static_cast<int64_t *>(indices.data)[block]
                              : indices.dtype == TD_I32
                                  ? static_cast<int32_t *>(indices.data)[block]
                                  : static_cast<uint8_t *>(indices.data)[block];
        if (are_sources) {
            return index;
        }
        if (index >= -size && index < size) {
            return index < 0 ? index + size : index;
        }
        if (reports) {
            raise_fault(fault, op, index, size);
        }
        return -1;
    }
};

// The plan counts in Units, and `Index` holds the number of them.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(OP_THREADS)
    copy(Unit *out, const Unit *in, td_block_copy plan, block_places places, Index count)
{
    const Index start = Index(blockIdx.x) * UNITS * OP_THREADS + threadIdx.x;
    Unit units[UNITS] = {};
    int64_t targets[UNITS];

#pragma unroll
    for (int u = 0; u < UNITS; u++) {
        const Index index = start + u * OP_THREADS;
        const Index within = index % Index(plan.length);
        const Index block = index / Index(plan.length) % Index(plan.blocks);
        const Index row = index / Index(plan.length) / Index(plan.blocks);
        const int64_t place = index < count ? places.of(block, row == 0 && within == 0) : -1;

        targets[u] = plan.out_start + row * plan.out_pitch + block * plan.length + within;
        if (place < 0 && places.are_sources) {
            targets[u] = -1;
        }
        if (place >= 0) {
            units[u] = in[plan.in_start + row * plan.in_pitch + place * plan.in_step + within];
        }
    }
#pragma unroll
    for (int u = 0; u < UNITS; u++) {
        if (start + u * OP_THREADS < count && targets[u] >= 0) {
            out[targets[u]] = units[u];
        }
    }
}

// Gives each entry of a scatter the last index that names it. The sources start as -1.
__global__ void __launch_bounds__(OP_THREADS)
    find_sources(long long *sources, block_places places, int64_t count)
{
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const int64_t place = places.of(i, true);

        if (place >= 0) {
            atomicMax(&sources[place], static_cast<long long>(i));
        }
    }
}

// Restates the plan in the largest unit, up to 16 bytes, that divides all of it. Returns that.
size_t enlarge_unit(td_block_copy *plan, size_t size)
{
    int64_t *const measures[] = {&plan->length,  &plan->in_start,  &plan->in_pitch,
                                 &plan->in_step, &plan->out_start, &plan->out_pitch};
    int64_t all = 16 / size;

    for (const int64_t *measure : measures) {
        all |= *measure;
    }

    const int64_t factor = all & -all;
    for (int64_t *measure : measures) {
        *measure /= factor;
    }
    return size * factor;
}

// `in` has the output's dtype.
void copy_blocks(const td_op_call *call, const void *in, td_block_copy plan,
                 block_places places = {})
{
    const size_t unit_size = enlarge_unit(&plan, td_dtype_size(call->outputs[0].dtype));
    const int64_t count = plan.rows * plan.blocks * plan.length;

    with_size(unit_size, [&](auto unit) {
        using Unit = decltype(unit);
        const auto run = [&](auto index) {
            launch_op(call->cuda, copy<Unit, decltype(index)>,
                      {blocks_to_cover(count, UNITS), OP_THREADS},
                      static_cast<Unit *>(call->outputs[0].data), static_cast<const Unit *>(in),
                      plan, places, index);
        };

        if (count <= INT32_MAX) {
            run(uint32_t(count));
        } else {
            run(count);
        }
    });
}

} // namespace

td_status td_reshape_on_cuda(td_op_call *call, td_error *error)
{
    return td_cast_on_cuda(call, error);
}

td_status td_slice_on_cuda(td_op_call *call, td_error *)
{
    copy_blocks(call, call->inputs[0].data, td_plan_slice(call));
    return TD_OK;
}

td_status td_concat_on_cuda(td_op_call *call, td_error *error)
{
    const td_dtype dtype = call->outputs[0].dtype;
    td_block_copy plan = {};
    int64_t most_converted = 0;
    void *converted = nullptr;

    for (int i = 0; i < call->input_count; i++) {
        if (call->inputs[i].dtype != dtype) {
            most_converted = TD_MAX(most_converted, td_element_count(&call->inputs[i]));
        }
    }
    if (most_converted > 0) {
        TD_TRY(call->workspace(call, &converted, most_converted * td_dtype_size(dtype), error));
    }
    for (int i = 0; i < call->input_count; i++) {
        const td_tensor *x = &call->inputs[i];

        plan = td_plan_concat(call, i, &plan);
        if (plan.length == 0) {
            continue;
        }
        if (x->dtype != dtype) {
            launch_cast(call->cuda, converted, dtype, x);
        }
        copy_blocks(call, x->dtype == dtype ? x->data : converted, plan);
    }
    return TD_OK;
}

td_status td_gather_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *x = &call->inputs[0];

    copy_blocks(call, x->data, td_plan_gather(call),
                {call->inputs[1], x->shape.dims[call->attributes.axis], call->fault});
    return TD_OK;
}

td_status td_scatter_on_cuda(td_op_call *call, td_error *error)
{
    const td_block_copy plan = td_plan_scatter(call);
    const int64_t count = td_element_count(&call->inputs[1]);
    block_places sources;

    TD_TRY(td_cast_on_cuda(call, error));
    if (count == 0) {
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &sources.indices.data, plan.blocks * sizeof(int64_t), error));
    sources.indices.dtype = TD_I64;
    sources.are_sources = true;
    cudaMemsetAsync(sources.indices.data, 0xFF, plan.blocks * sizeof(int64_t), call->cuda->stream);
    launch_op(call->cuda, find_sources, {blocks_for(count), OP_THREADS},
              static_cast<long long *>(sources.indices.data),
              block_places{call->inputs[1], plan.blocks, call->fault, TD_OP_scatter}, count);
    copy_blocks(call, call->inputs[2].data, plan, sources);
    return TD_OK;
}
