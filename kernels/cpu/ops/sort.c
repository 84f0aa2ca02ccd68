// sort, argsort, topk and median. A thread orders whole lines, by a radix sort of their keys.
#include <stdatomic.h>

#include "kernels/cpu/ops/elements.h"
#include "kernels/ops/order.h"
#include "kernels/ops/shapes/lines.h"

#define LONGEST_INSERTION 48
#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

typedef struct {
    uint64_t key;
    int64_t place;
} entry;

typedef struct {
    const td_op_call *call;
    td_axis_view view;
    int64_t lines_at_a_time;
    atomic_int_fast64_t *next_line;
    entry *rooms; // for each worker, two lines
} ordering;

static void insertion_sort(entry *entries, int64_t count)
{
    for (int64_t i = 1; i < count; i++) {
        const entry moved = entries[i];
        int64_t to = i;

        for (; to > 0 && entries[to - 1].key > moved.key; to--) {
            entries[to] = entries[to - 1];
        }
        entries[to] = moved;
    }
}

// Returns whichever of the two arrays has the result.
static entry *radix_sort(entry *entries, entry *spare, int64_t count, int key_bits)
{
    for (int shift = 0; shift < key_bits && td_keep_going(); shift += DIGIT_BITS) {
        int64_t starts[DIGITS + 1] = {0};
        entry *const sorted = spare;

        for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
            starts[(entries[i].key >> shift) % DIGITS + 1]++;
        }
        if (starts[(entries[0].key >> shift) % DIGITS + 1] == count || !td_keep_going()) {
            continue;
        }
        for (int digit = 1; digit < DIGITS; digit++) {
            starts[digit] += starts[digit - 1];
        }
        for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
            sorted[starts[(entries[i].key >> shift) % DIGITS]++] = entries[i];
        }
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static const entry *order_line(const ordering *job, entry *room, int64_t start)
{
    const td_tensor *x = &job->call->inputs[0];
    const uint64_t flip = td_key_flip(job->call->op, x->dtype);
    const int64_t size = job->view.size;

    for (int64_t i = 0; i < size && td_keep_going_at(i); i++) {
        room[i] = (entry){td_key_at(x->data, x->dtype, start + i * job->view.inner) ^ flip, i};
    }
    if (size > LONGEST_INSERTION) {
        return radix_sort(room, room + size, size, td_key_bits(x->dtype));
    }
    insertion_sort(room, size);
    return room;
}

static void write_median(const ordering *job, int64_t line, int64_t start, const entry *order)
{
    const int64_t size = job->view.size;
    const int64_t ranks[] = {(size - 1) / 2, size / 2, size - 1};
    double values[] = {NAN, NAN, NAN};

    for (size_t i = 0; size > 0 && i < TD_COUNT(ranks); i++) {
        td_read_run(job->call->cpu, &values[i], &job->call->inputs[0],
                    start + order[ranks[i]].place * job->view.inner, 1);
    }
    values[0] = td_median_of(values[0], values[1], values[2]);
    td_write_run(job->call->cpu, &job->call->outputs[0], line, values, 1);
}

static void write_order(const ordering *job, int64_t line, int64_t start, const entry *order)
{
    const td_op_call *call = job->call;
    const size_t bytes = td_dtype_size(call->inputs[0].dtype);
    const char *x = call->inputs[0].data;
    char *values = call->op == TD_OP_argsort ? NULL : call->outputs[0].data;
    int64_t *places = call->op == TD_OP_sort ? NULL : call->outputs[call->op == TD_OP_topk].data;
    td_axis_view kept = job->view;

    kept.size = call->op == TD_OP_topk ? call->attributes.k : kept.size;

    int64_t to = td_line_start(&kept, line);
    for (int64_t rank = 0; rank < kept.size && td_keep_going_at(rank); rank++) {
        if (values) {
            memcpy(values + to * bytes, x + (start + order[rank].place * kept.inner) * bytes,
                   bytes);
        }
        if (places) {
            places[to] = order[rank].place;
        }
        to += kept.inner;
    }
}

// A room belongs to an item rather than to a thread, so that one long line needs only one.
static void work_in_room(const void *context, int room, int member)
{
    const ordering *job = context;
    const int64_t lines = job->view.outer * job->view.inner;
    int64_t from;

    (void)member;
    while ((from = atomic_fetch_add(job->next_line, job->lines_at_a_time)) < lines) {
        for (int64_t line = from; line < TD_MIN(from + job->lines_at_a_time, lines); line++) {
            const int64_t start = td_line_start(&job->view, line);
            const entry *order = order_line(job, job->rooms + 2 * job->view.size * room, start);

            if (!td_keep_going()) {
                return; // the order is unfinished, and its places may be any
            }
            (job->call->op == TD_OP_median ? write_median : write_order)(job, line, start, order);
        }
    }
}

td_status td_sort_on_cpu(td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    atomic_int_fast64_t next_line = 0;
    ordering job = {call, view, td_grain_for(4 * view.size), &next_line, NULL};
    const int rooms = (int)TD_MIN(TD_DIVIDE_UP(view.outer * view.inner, job.lines_at_a_time),
                                  td_team_size(call->cpu->team));

    TD_TRY(
        call->workspace(call, &job.rooms, 2 * TD_MAX(view.size, 1) * rooms * sizeof(entry), error));
    td_team_run(call->cpu->team, rooms, work_in_room, &job);
    return TD_OK;
}

td_status td_median_on_cpu(td_op_call *call, td_error *error)
{
    return td_sort_on_cpu(call, error);
}
