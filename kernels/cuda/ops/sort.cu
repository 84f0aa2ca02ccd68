// sort, argsort, topk and median, all by one instance of CUB's radix sort.
//
// An entry is 64 bits: the line, some bits of the key, and the value's place in its line. Sorting
// by all but the place orders many lines at once, and stably. A key that does not fit is sorted in
// rounds, from its low bits up. CUB's segmented sorts would not do: one waits for the device, and
// the other gives a whole block to each line, however short or long.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/cuda/ops/elements.cuh"
#include "kernels/ops/order.h"
#include "kernels/ops/shapes/lines.h"

namespace
{

// Lines are sorted in batches of about this many values, which bounds the workspace.
constexpr int64_t BATCH_VALUES = 1 << 24;

struct batch {
    any_elements x;
    td_axis_view view;
    int64_t first_line;
    int64_t lines;
    int place_bits;

    __device__ int64_t place_of(uint64_t entry) const
    {
        return entry & ((uint64_t(1) << place_bits) - 1);
    }

    __device__ int64_t index_of(int64_t line, int64_t place) const
    {
        return td_line_start(&view, first_line + line) + place * view.inner;
    }
};

// After the first round, the entries keep their order and take the next bits of their keys.
__global__ void make_entries(uint64_t *entries, batch job, uint64_t flip, int shift, int bits)
{
    for (int64_t i = thread_index(); i < job.lines * job.view.size; i += thread_count()) {
        const int64_t line = i / job.view.size;
        const int64_t place = shift == 0 ? i - line * job.view.size : job.place_of(entries[i]);
        const uint64_t key = td_key_at(job.x.data, job.x.dtype, job.index_of(line, place)) ^ flip;
        const uint64_t digit = key >> shift & ((uint64_t(1) << bits) - 1);

        entries[i] = (uint64_t(line) << bits | digit) << job.place_bits | place;
    }
}

// `kept` is the view of the outputs, of which either may be absent.
__global__ void write_order(void *values, int64_t *places, td_axis_view kept,
                            const uint64_t *entries, batch job)
{
    for (int64_t i = thread_index(); i < job.lines * kept.size; i += thread_count()) {
        const int64_t line = i / kept.size;
        const int64_t rank = i - line * kept.size;
        const int64_t place = job.place_of(entries[line * job.view.size + rank]);
        const int64_t to = td_line_start(&kept, job.first_line + line) + rank * kept.inner;

        if (values) {
            job.x.visit([&](auto *x) {
                static_cast<decltype(x)>(values)[to] = x[job.index_of(line, place)];
            });
        }
        if (places) {
            places[to] = place;
        }
    }
}

__global__ void write_medians(any_elements out, const uint64_t *entries, batch job)
{
    const int64_t size = job.view.size;

    for (int64_t line = thread_index(); line < job.lines; line += thread_count()) {
        const auto ranked = [&](int64_t rank) {
            return job.x.load<double>(
                job.index_of(line, job.place_of(entries[line * size + rank])));
        };

        out.store(job.first_line + line,
                  size == 0
                      ? NAN
                      : td_median_of(ranked((size - 1) / 2), ranked(size / 2), ranked(size - 1)));
    }
}

int bits_for(int64_t count)
{
    return count > 1 ? 64 - __builtin_clzll(count - 1) : 0;
}

struct sorter {
    cub::DoubleBuffer<uint64_t> entries;
    void *scratch = nullptr;
    size_t scratch_bytes = 0;

    td_status reserve(td_op_call *call, int64_t count, td_error *error)
    {
        TD_CUDA_TRY(cub::DeviceRadixSort::SortKeys(nullptr, scratch_bytes, entries, count));
        TD_TRY(call->workspace(call, &entries.d_buffers[0], count * sizeof(uint64_t), error));
        TD_TRY(call->workspace(call, &entries.d_buffers[1], count * sizeof(uint64_t), error));
        return call->workspace(call, &scratch, scratch_bytes, error);
    }

    td_status sort(const td_op_call *call, const batch &job, td_error *error)
    {
        const int64_t count = job.lines * job.view.size;
        const int key_bits = td_key_bits(job.x.dtype);
        const int other_bits = bits_for(job.lines) + job.place_bits;
        const int bits = TD_MIN(key_bits, other_bits <= 32 ? 32 : 16);

        for (int shift = 0; shift < key_bits && count > 0; shift += bits) {
            launch_op(call->cuda, make_entries, {blocks_for(count), OP_THREADS}, entries.Current(),
                      job, td_key_flip(call->op, job.x.dtype), shift, bits);
            TD_CUDA_TRY(cub::DeviceRadixSort::SortKeys(scratch, scratch_bytes, entries, count,
                                                       job.place_bits, other_bits + bits,
                                                       call->cuda->stream));
        }
        return TD_OK;
    }
};

void write_outputs(const td_op_call *call, const batch &job, const uint64_t *entries)
{
    if (call->op == TD_OP_median) {
        launch_op(call->cuda, write_medians, {blocks_for(job.lines), OP_THREADS},
                  any_elements(call->outputs[0]), entries, job);
        return;
    }

    void *values = call->op == TD_OP_argsort ? nullptr : call->outputs[0].data;
    void *places = call->op == TD_OP_sort ? nullptr : call->outputs[call->op == TD_OP_topk].data;
    td_axis_view kept = job.view;

    kept.size = call->op == TD_OP_topk ? call->attributes.k : kept.size;
    launch_op(call->cuda, write_order, {blocks_for(job.lines * kept.size), OP_THREADS}, values,
              static_cast<int64_t *>(places), kept, entries, job);
}

} // namespace

td_status td_sort_on_cuda(td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const int64_t lines = view.outer * view.inner;
    const int64_t size = TD_MAX(view.size, 1);
    const int64_t batch_lines = TD_MIN(TD_DIVIDE_UP(BATCH_VALUES, size), lines);
    batch job = {call->inputs[0], view, 0, 0, bits_for(size)};
    sorter sorting;

    TD_TRY(sorting.reserve(call, batch_lines * size, error));
    for (; job.first_line < lines; job.first_line += batch_lines) {
        job.lines = TD_MIN(lines - job.first_line, batch_lines);
        TD_TRY(sorting.sort(call, job, error));
        write_outputs(call, job, sorting.entries.Current());
    }
    return TD_OK;
}

td_status td_median_on_cuda(td_op_call *call, td_error *error)
{
    return td_sort_on_cuda(call, error);
}
