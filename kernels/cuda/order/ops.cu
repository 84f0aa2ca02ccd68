// sort, argsort, topk and median: which way suits lines of a given length and number.
#include "kernels/cuda/order/lines.cuh"
#include "kernels/ops/shapes/lines.h"

namespace order
{
namespace
{

// Up to this length, merging is the fastest way to sort many lines, and as fast as selecting.
constexpr int64_t SHORT_LINE = 100;
constexpr int64_t TINY_LINE = 16;

// Counting suits tiny lines, and any job whose comparisons end before a block's passes would.
bool suits_counting(const lines &in)
{
    const double comparisons = double(in.count) * double(in.size) * double(in.size);

    return in.size <= TINY_LINE || comparisons <= 2.5e6 * double(TD_MIN(in.value_bytes(), 4));
}

// Merging does less work than passes over a short line, but waits longer.
bool suits_merging(const td_cuda_lane *lane, const lines &in)
{
    return in.size <= SHORT_LINE * 3 / 2 && in.count > 16 * lane->multiprocessors;
}

// A block is slow to get through a long line, which matters most if there are few.
bool suits_block_selection(const td_cuda_lane *lane, const lines &in)
{
    const bool are_few = in.count < lane->multiprocessors / 4;

    return in.size <= (are_few ? 14 << 10 : 40 << 10) && fits_block_selection(lane, in);
}

// Groups take three more launches. They pay where they leave a small part of a large job.
bool suits_groups(const lines &in, int64_t k)
{
    const int64_t values = in.count * in.size;

    if (in.origins || k > in.size / 128) {
        return false;
    }
    if (in.size > 12 << 10) {
        return k <= 64 || values >= 1 << 20;
    }
    return in.is_dense() && in.size >= 2048 && values >= 4 << 20;
}

// Whether selecting k values and sorting them beats sorting all.
bool suits_selection(const td_cuda_lane *lane, const lines &in, int64_t k)
{
    const bool is_one_wave = in.count <= lane->multiprocessors && in.size <= 4096;
    const bool is_quick = fits_block_digits(lane, in) && (is_one_wave || in.value_bytes() <= 2);

    return k <= in.size / 3 && in.size > SHORT_LINE && !is_quick;
}

td_status sort(td_op_call *call, const lines &in, const results &out, td_error *error)
{
    if (suits_counting(in)) {
        sort_by_counting(call->cuda, in, out);
    } else if (suits_merging(call->cuda, in)) {
        sort_by_merging(call->cuda, in, out);
    } else if (fits_block_digits(call->cuda, in)) {
        sort_by_digits_in_block(call->cuda, in, out);
    } else {
        return sort_by_digits_in_grid(call, in, out, error);
    }
    return TD_OK;
}

// As many dense lines as `like` has, in the workspace.
td_status make_lines(lines *made, td_op_call *call, const lines &like, int64_t size,
                     td_error *error)
{
    *made = {{size}, like.count, nullptr, like.rule};
    return call->workspace(call, &made->data, like.count * size * like.value_bytes(), error);
}

td_status make_places(int64_t **places, td_op_call *call, const lines &in, int64_t size,
                      td_error *error)
{
    return call->workspace(call, places, in.count * size * sizeof **places, error);
}

td_status select(td_op_call *call, const lines &in, const results &out, td_error *error)
{
    if (suits_block_selection(call->cuda, in)) {
        select_in_block(call->cuda, in, out);
        return TD_OK;
    }

    lines dense = in;

    if (!in.is_dense()) {
        TD_TRY(make_lines(&dense, call, in, in.size, error));
        copy_groups(call->cuda, in, dense);
    }
    return select_in_grid(call, dense, out, error);
}

// The k greatest values lie in the k groups that have the greatest maxima, so the line needs to be
// read only once. Where that pays, this replaces the lines by those groups.
td_status narrow_to_groups(lines *in, td_op_call *call, int64_t k, td_error *error)
{
    if (!suits_groups(*in, k)) {
        return TD_OK;
    }

    // Larger groups have fewer maxima to select from, but leave more values to sort.
    int bits = LEAST_GROUP_BITS;

    while (bits < MOST_GROUP_BITS && k << (2 * bits + 4) < in->size && k << (bits + 2) <= 4096) {
        bits += 2;
    }

    lines maxima;
    lines chosen;
    results groups = {{k}};

    TD_TRY(make_lines(&maxima, call, *in, TD_DIVIDE_UP(in->size, 1 << bits), error));
    TD_TRY(make_lines(&chosen, call, *in, k << bits, error));
    TD_TRY(make_places(&groups.places, call, *in, k, error));
    chosen.origins = groups.places;
    chosen.group_bits = bits;
    find_group_maxima(call->cuda, *in, bits, const_cast<void *>(maxima.data));
    TD_TRY(narrow_to_groups(&maxima, call, k, error));
    TD_TRY(select(call, maxima, groups, error));
    copy_groups(call->cuda, *in, chosen);
    *in = chosen;
    return TD_OK;
}

// Writes the first out.size values of each line, in order.
td_status sort_first(td_op_call *call, lines in, const results &out, td_error *error)
{
    TD_TRY(narrow_to_groups(&in, call, out.size, error));
    if (!suits_selection(call->cuda, in, out.size)) {
        return sort(call, in, out, error);
    }
    if (out.size == 1) {
        return select(call, in, out, error);
    }

    lines first;
    results unsorted = {{out.size}};

    TD_TRY(make_lines(&first, call, in, out.size, error));
    TD_TRY(make_places(&unsorted.places, call, in, out.size, error));
    unsorted.values = const_cast<void *>(first.data);
    first.origins = unsorted.places;
    TD_TRY(select(call, in, unsorted, error));
    return sort(call, first, out, error);
}

__global__ void write_nans(any_elements out, int64_t count)
{
    take_turn();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        out.store(i, double(NAN));
    }
}

lines lines_of(const td_op_call *call)
{
    const td_tensor &x = call->inputs[0];
    const td_axis_view view = td_lines_of(call);

    return {{view.size, view.inner}, view.outer * view.inner, x.data, {call->op, x.dtype}};
}

} // namespace
} // namespace order

td_status td_sort_on_cuda(td_op_call *call, td_error *error)
{
    const order::lines in = order::lines_of(call);
    const bool is_topk = call->op == TD_OP_topk;
    order::results out = {{is_topk ? call->attributes.k : in.size, in.inner}};

    if (call->op != TD_OP_argsort) {
        out.values = call->outputs[0].data;
    }
    if (call->op != TD_OP_sort) {
        out.places = static_cast<int64_t *>(call->outputs[is_topk].data);
    }
    return order::sort_first(call, in, out, error);
}

td_status td_median_on_cuda(td_op_call *call, td_error *error)
{
    const order::lines in = order::lines_of(call);
    const order::results out = {{1}, nullptr, nullptr, call->outputs[0]};
    const bool are_many = in.count > 32 * call->cuda->multiprocessors;

    if (in.size == 0) {
        launch(call->cuda, order::write_nans, {blocks_for(in.count), OP_THREADS}, out.medians,
               in.count);
    } else if (in.size <= (are_many ? order::SHORT_LINE : order::TINY_LINE)) {
        order::sort_by_merging(call->cuda, in, out);
    } else {
        return order::select(call, in, out, error);
    }
    return TD_OK;
}
