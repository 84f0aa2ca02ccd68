// concat. Each row of the output has a stretch from each input, and one launch copies them all.
#include "kernels/cuda/movement/copy.cuh"
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/shapes/movement.h"

namespace
{

constexpr int FEW_PARTS = 4;    // a thread looks at each of so few
constexpr int MOST_PARTS = 128; // that a kernel's arguments have room for

// A dense [rows, width].
struct part {
    const void *data;
    int64_t width;
};

struct part_list {
    part *parts;
    int count;

    int64_t width() const
    {
        int64_t sum = 0;

        for (int i = 0; i < count; i++) {
            sum += parts[i].width;
        }
        return sum;
    }
};

// A plain choice among arguments becomes a load, which lanes that differ take in turn.
template <typename Number>
__device__ inline Number choose(bool takes_first, Number first, Number second)
{
    if constexpr (sizeof(Number) == 4) {
        asm("" : "+r"(first), "+r"(second));
    } else {
        asm("" : "+l"(first), "+l"(second));
    }
    return takes_first ? first : second;
}

template <typename Index, int Capacity>
struct concat_map {
    static constexpr bool USES_INDICES = false;

    divisor_for<Index> width;
    uintptr_t tensors[Capacity] = {};
    Index starts[Capacity + 1] = {}; // those beyond the last part are the width

    concat_map(const part_list &list) : width(Index(list.width()))
    {
        for (int i = 0; i < Capacity; i++) {
            tensors[i] = i < list.count ? uintptr_t(list.parts[i].data) : 0;
            starts[i + 1] = starts[i] + (i < list.count ? list.parts[i].width : 0);
        }
    }

    __device__ source_run<Index> locate(Index i) const
    {
        const Index row = i / width;
        const Index column = i - row * width.value;
        uintptr_t tensor = tensors[0];
        Index start = 0;
        Index end = starts[1];

        if constexpr (Capacity == FEW_PARTS) {
#pragma unroll
            for (int k = 1; k < Capacity; k++) {
                const bool is_later = column >= starts[k];

                tensor = choose(is_later, tensors[k], tensor);
                start = choose(is_later, starts[k], start);
                end = choose(is_later, starts[k + 1], end);
            }
        } else {
            int k = 0;

#pragma unroll
            for (int step = Capacity / 2; step > 0; step /= 2) {
                k += column >= starts[k + step] ? step : 0;
            }
            tensor = tensors[k], start = starts[k], end = starts[k + 1];
        }
        return {reinterpret_cast<const void *>(tensor),
                std::make_signed_t<Index>(row * (end - start) + column - start), end - column};
    }
};

template <typename Index>
using few_parts = concat_map<Index, FEW_PARTS>;

template <typename Index>
using many_parts = concat_map<Index, MOST_PARTS>;

// It restates the list's widths, which count elements of `size` bytes, in larger units.
void join(const td_cuda_lane *lane, void *out, size_t size, int64_t rows, part_list list)
{
    int64_t measures = 0;

    for (int i = 0; i < list.count; i++) {
        measures |= list.parts[i].width;
    }

    const int64_t factor = elements_in_unit(measures, size);
    for (int i = 0; i < list.count; i++) {
        list.parts[i].width /= factor;
    }

    const int64_t width = list.width();
    const copy_plan plan(
        lane, {out, size * factor, rows * width, 0, width / list.count, list.count > FEW_PARTS});
    if (!plan.is_searched) {
        launch_copy<few_parts>(lane, plan, list);
    } else {
        launch_copy<many_parts>(lane, plan, list);
    }
}

// Puts fewer and wider parts in the list's place.
td_status join_in_groups(td_op_call *call, int64_t rows, part_list *list, td_error *error)
{
    const size_t size = td_dtype_size(call->outputs[0].dtype);
    int groups = 0;

    for (int first = 0; first < list->count; first += MOST_PARTS) {
        const part_list group = {list->parts + first, TD_MIN(list->count - first, MOST_PARTS)};
        const int64_t width = group.width();
        void *joined;

        TD_TRY(call->workspace(call, &joined, rows * width * size, error));
        join(call->cuda, joined, size, rows, group);
        list->parts[groups++] = {joined, width};
    }
    list->count = groups;
    return TD_OK;
}

size_t converted_bytes(const td_tensor *x, td_dtype dtype)
{
    return x->dtype == dtype ? 0
                             : TD_DIVIDE_UP(td_element_count(x) * td_dtype_size(dtype), 16) * 16;
}

} // namespace

td_status td_concat_on_cuda(td_op_call *call, td_error *error)
{
    const td_tensor *out = &call->outputs[0];
    const int64_t rows = td_view_axis(&out->shape, call->attributes.axis).outer;
    part parts[TD_MAX_OP_INPUTS];
    part_list list = {parts, 0};
    size_t room = 0;
    char *converted = nullptr;

    for (int i = 0; i < call->input_count; i++) {
        room += converted_bytes(&call->inputs[i], out->dtype);
    }
    if (room > 0) {
        TD_TRY(call->workspace(call, &converted, room, error));
    }
    for (const td_tensor *x = call->inputs; x < call->inputs + call->input_count; x++) {
        if (td_element_count(x) == 0) {
            continue;
        }
        parts[list.count++] = {x->dtype == out->dtype ? x->data : converted,
                               td_element_count(x) / rows};
        if (x->dtype != out->dtype) {
            launch_cast(call->cuda, converted, out->dtype, x);
            converted += converted_bytes(x, out->dtype);
        }
    }
    if (list.count > MOST_PARTS) {
        TD_TRY(join_in_groups(call, rows, &list, error));
    }
    join(call->cuda, out->data, td_dtype_size(out->dtype), rows, list);
    return TD_OK;
}
