// sort, argsort, topk and median. A thread takes whole lines, and orders only what it must.
#include <stdatomic.h>

#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/keys.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/order.h"
#include "kernels/ops/shapes/lines.h"

// topk reads so many keys at a time, and passes over them all if none can be among the best.
#define BLOCK 256

// A line of no more than this is sorted whole, whatever is wanted of it. A tiny one is not even
// worth a vector.
#define SHORT_LINE 32
#define TINY_LINE 8

typedef struct {
    const td_op_call *call;
    td_axis_view view;
    int64_t kept;     // of each line
    int64_t capacity; // of an array of entries
    int64_t lines_at_a_time;
    atomic_int_fast64_t *next_line;
    uint64_t *rooms; // for each worker, two arrays of entries
} ordering;

typedef struct {
    const ordering *job;
    const char *x; // the line's first element
    td_entries entries;
    td_entries spare;
} line_work;

// ---- Keys ----

typedef struct {
    uint64_t *keys;
    const void *values;
    td_dtype dtype;
    uint64_t flip;
    int64_t count;
    uint64_t bound;
    bool *has_less; // whether any key is below the bound
} keying;

TD_INLINE void key_as(const keying run, td_dtype dtype)
{
    int64_t has_less = 0;

#pragma omp simd reduction(| : has_less)
    for (int64_t i = 0; i < run.count; i++) {
        run.keys[i] = td_key_at(run.values, dtype, i) ^ run.flip;
        has_less |= run.keys[i] < run.bound;
    }
    *run.has_less = has_less;
}

TD_INLINE void loops(const keying run)
{
    switch (run.dtype) {
#define KEY_AS(dtype)                                                                              \
    case dtype:                                                                                    \
        key_as(run, dtype);                                                                        \
        break
        KEY_AS(TD_F64);
        KEY_AS(TD_F32);
        KEY_AS(TD_F16);
        KEY_AS(TD_BF16);
        KEY_AS(TD_I64);
        KEY_AS(TD_I32);
        KEY_AS(TD_U8);
#undef KEY_AS
    default:
        key_as(run, TD_BOOL);
    }
}

TD_VECTORIZE(make_keys, loops, keying)

// Of BLOCK places at most. Returns whether any key is below `bound`.
static bool read_keys(const line_work *line, uint64_t *keys, int64_t first, int64_t count,
                      uint64_t bound)
{
    const td_op_call *call = line->job->call;
    const td_dtype dtype = call->inputs[0].dtype;
    const int64_t inner = line->job->view.inner;
    const size_t size = td_dtype_size(dtype);
    const void *values = line->x + first * inner * size;
    uint64_t gathered[BLOCK];
    bool has_less;

    if (inner > 1) {
        td_copy_strided(gathered, 1, values, inner, count, size);
        values = gathered;
    }
    make_keys(call->cpu,
              (keying){keys, values, dtype, td_key_flip(call->op, dtype), count, bound, &has_less});
    return has_less;
}

static void read_entries(const line_work *line, int64_t count)
{
    for (int64_t first = 0; first < count && td_keep_going_at(first + BLOCK - 1); first += BLOCK) {
        const int64_t end = TD_MIN(first + BLOCK, count);

        read_keys(line, line->entries.keys + first, first, end - first, 0);
        for (int64_t i = first; i < end; i++) {
            line->entries.places[i] = i;
        }
    }
}

// ---- Ordering a line ----

// Leaves the entries of topk's results, in no order yet. Whenever the entries fill up, the best are
// kept, and from then on a value must beat the worst of those.
static void find_best(const line_work *line)
{
    const ordering *job = line->job;
    const td_entries entries = line->entries;
    const int64_t most = TD_MIN(2 * job->kept + SHORT_LINE, job->view.size);
    int64_t count = most;
    uint64_t keys[BLOCK];

    read_entries(line, count);

    uint64_t bound = td_keep_least(entries, line->spare, count, job->kept);
    count = job->kept;
    for (int64_t first = most; first < job->view.size; first += BLOCK) {
        const int64_t part = TD_MIN(job->view.size - first, BLOCK);

        if (!td_keep_going_at(first - most + BLOCK - 1)) {
            return;
        }
        if (!read_keys(line, keys, first, part, bound)) {
            continue;
        }
        for (int64_t i = 0; i < part; i++) {
            entries.keys[count] = keys[i];
            entries.places[count] = first + i;
            count += keys[i] < bound;
        }
        if (count >= most) {
            bound = td_keep_least(entries, line->spare, count, job->kept);
            count = job->kept;
        }
    }
    if (count > job->kept) {
        td_keep_least(entries, line->spare, count, job->kept);
    }
}

static void write_order(const line_work *line, int64_t number)
{
    const ordering *job = line->job;
    const td_op_call *call = job->call;
    const td_dtype dtype = call->inputs[0].dtype;
    const int64_t step = job->view.inner * (int64_t)td_dtype_size(dtype);
    const td_axis_view out = {job->view.outer, job->kept, job->view.inner};
    const int64_t start = td_line_start(&out, number);
    const bool selects = job->kept < job->view.size && job->view.size > SHORT_LINE;
    const int64_t count = selects ? job->kept : job->view.size;

    if (selects) {
        find_best(line);
    } else {
        read_entries(line, count);
    }

    const int64_t *order =
        td_sort_entries(call->cpu, line->entries, line->spare, count, td_key_bits(dtype));

    // A cancelled order is unfinished, and its places may be any.
    for (int64_t rank = 0; rank < job->kept && td_keep_going(); rank += TD_GRAIN) {
        const int64_t part = TD_MIN(job->kept - rank, TD_GRAIN);
        const int64_t to = start + rank * out.inner;

        if (call->op != TD_OP_argsort) {
            td_copy_blocks(&(td_blocks){td_element_at(&call->outputs[0], to), step, line->x, step,
                                        part, (int64_t)td_dtype_size(dtype), order + rank});
        }
        if (call->op != TD_OP_sort) {
            td_copy_strided(td_element_at(&call->outputs[call->op == TD_OP_topk], to), out.inner,
                            order + rank, 1, part, sizeof *order);
        }
    }
}

// ---- Tiny lines, of which many are read at once ----

static void order_tiny_line(int64_t *order, const uint64_t *keys, int64_t count)
{
    int64_t ranks[TINY_LINE] = {0};

    for (int64_t i = 0; i < count; i++) {
        int64_t rank = ranks[i];

        for (int64_t later = i + 1; later < count; later++) {
            rank += keys[later] < keys[i];
            ranks[later] += keys[later] >= keys[i];
        }
        order[rank] = i;
    }
}

// The lines hold BLOCK values at most.
TD_INLINE void write_tiny_lines(const ordering *job, int64_t from, int64_t count, size_t size)
{
    const td_op_call *call = job->call;
    const td_tensor *x = &call->inputs[0];
    const td_axis_view view = job->view;
    const td_axis_view out = {view.outer, job->kept, view.inner};
    char *sorted = call->op == TD_OP_argsort ? NULL : call->outputs[0].data;
    int64_t *places = call->op == TD_OP_sort ? NULL : call->outputs[call->op == TD_OP_topk].data;
    _Alignas(8) char values[BLOCK * sizeof(double)];
    uint64_t keys[BLOCK];
    double reals[BLOCK];
    bool ignored;

    for (int64_t line = 0; line < count; line++) {
        const char *in = (const char *)x->data + td_line_start(&view, from + line) * size;

        for (int64_t i = 0; i < view.size; i++) {
            memcpy(values + (line * view.size + i) * size, in + i * view.inner * size, size);
        }
    }
    make_keys(call->cpu, (keying){keys, values, x->dtype, td_key_flip(call->op, x->dtype),
                                  count * view.size, 0, &ignored});
    if (call->op == TD_OP_median) {
        td_convert_run(call->cpu, reals, TD_F64, values, x->dtype, count * view.size);
    }
    for (int64_t line = 0; line < count; line++) {
        const int64_t first = line * view.size;
        int64_t order[TINY_LINE] = {0};

        order_tiny_line(order, keys + first, view.size);
        if (call->op == TD_OP_median) {
            reals[line] = td_median_of(reals[first + order[(view.size - 1) / 2]],
                                       reals[first + order[view.size / 2]],
                                       reals[first + order[view.size - 1]]);
            continue;
        }
        for (int64_t rank = 0, to = td_line_start(&out, from + line); rank < out.size;
             rank++, to += view.inner) {
            if (sorted) {
                memcpy(sorted + to * size, values + (first + order[rank]) * size, size);
            }
            if (places) {
                places[to] = order[rank];
            }
        }
    }
    if (call->op == TD_OP_median) {
        td_write_run(call->cpu, &call->outputs[0], from, reals, count);
    }
}

static void order_tiny_lines(const void *context, int64_t from, int64_t to, int member)
{
    const ordering *job = context;
    const int64_t most = BLOCK / job->view.size;

    (void)member;
    for (; from < to; from += most) {
        TD_WITH_SIZE(td_dtype_size(job->call->inputs[0].dtype), write_tiny_lines, job, from,
                     TD_MIN(to - from, most));
    }
}

// ---- The median ----

static double value_with_key(const line_work *line, uint64_t key)
{
    const ordering *job = line->job;
    const td_dtype dtype = job->call->inputs[0].dtype;
    int64_t place = 0;
    double value;

    while (place + 1 < job->view.size && line->entries.keys[place] != key &&
           td_keep_going_at(place)) {
        place++;
    }
    td_convert_run(job->call->cpu, &value, TD_F64,
                   line->x + place * job->view.inner * td_dtype_size(dtype), dtype, 1);
    return value;
}

static double median_of(const line_work *line)
{
    const int64_t size = line->job->view.size;
    const td_dtype dtype = line->job->call->inputs[0].dtype;
    const uint64_t *keys = line->entries.keys;
    uint64_t next = UINT64_MAX;
    uint64_t greatest = 0;

    read_entries(line, size);

    const td_ranked_key low = td_select_key(keys, line->spare, size, (size - 1) / 2);
    for (int64_t i = 0; i < size && td_keep_going_at(i); i++) {
        next = TD_MIN(next, keys[i] | -(uint64_t)(keys[i] <= low.key));
        greatest = TD_MAX(greatest, keys[i]);
    }

    const bool has_nan = td_is_float(dtype) && greatest == td_greatest_key(dtype);
    const double lower = value_with_key(line, low.key);
    return td_median_of(lower,
                        size / 2 < low.below + low.equal ? lower : value_with_key(line, next),
                        has_nan ? NAN : 0);
}

// ---- Sharing out the lines ----

// A room belongs to an item rather than to a thread, so that one long line needs only one.
static void work_in_room(const void *context, int room, int member)
{
    const ordering *job = context;
    const td_op_call *call = job->call;
    const int64_t lines = job->view.outer * job->view.inner;
    uint64_t *arrays = job->rooms + 4 * job->capacity * room;
    line_work line = {
        .job = job,
        .entries = {arrays, (int64_t *)arrays + job->capacity},
        .spare = {arrays + 2 * job->capacity, (int64_t *)arrays + 3 * job->capacity},
    };
    int64_t from;

    (void)member;
    while ((from = atomic_fetch_add(job->next_line, job->lines_at_a_time)) < lines &&
           td_keep_going()) {
        const int64_t to = TD_MIN(from + job->lines_at_a_time, lines);

        for (int64_t number = from; number < to; number++) {
            line.x = td_element_at(&call->inputs[0], td_line_start(&job->view, number));
            if (call->op == TD_OP_median) {
                const double median = job->view.size > 0 ? median_of(&line) : NAN;

                td_write_run(call->cpu, &call->outputs[0], number, &median, 1);
            } else {
                write_order(&line, number);
            }
        }
    }
}

td_status td_sort_on_cpu(td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const int64_t kept = call->op == TD_OP_topk ? call->attributes.k : view.size;
    atomic_int_fast64_t next_line = 0;
    ordering job = {
        .call = call,
        .view = view,
        .kept = kept,
        .capacity = TD_MAX(TD_MIN(view.size, 2 * kept + SHORT_LINE + BLOCK), 1),
        .lines_at_a_time = td_grain_for(4 * view.size),
        .next_line = &next_line,
    };
    const int rooms = (int)TD_MIN(TD_DIVIDE_UP(view.outer * view.inner, job.lines_at_a_time),
                                  td_team_size(call->cpu->team));

    if (view.size > 0 && view.size <= TINY_LINE) {
        td_parallel_for(call->cpu, view.outer * view.inner, job.lines_at_a_time, order_tiny_lines,
                        &job);
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &job.rooms, 4 * job.capacity * rooms * sizeof *job.rooms, error));
    td_team_run(call->cpu->team, rooms, work_in_room, &job);
    return TD_OK;
}

td_status td_median_on_cpu(td_op_call *call, td_error *error)
{
    return td_sort_on_cpu(call, error);
}
