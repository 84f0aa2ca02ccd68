// Threads take whole rows, or the parts of a very wide one. The width alone decides which, so a
// row's result depends neither on the other rows nor on the number of threads.
#include "kernels/cpu/ops/rows.h"

#define WIDEST_WHOLE_ROW (8 * TD_GRAIN)
#define MAX_PARTS 256

typedef struct {
    const td_op_call *call;
    const td_row_op *op;
    const void *terms;
    int64_t width;

    // For a row in parts.
    int64_t row;
    int64_t part_width;
    td_row_summary *parts;
    td_row_summary total;
} row_loop;

static void open_run(const row_loop *loop, td_row_run *run, int64_t row)
{
    run->call = loop->call;
    run->terms = loop->terms;
    run->row = row;
    run->rows = 1;
    run->is_whole = loop->width <= TD_ROW_RUN;
}

static void read_run(const row_loop *loop, td_row_run *run, int64_t column)
{
    run->column = column;
    run->index = run->row * loop->width + column;
    run->count = (int)TD_MIN(loop->width - column, TD_ROW_RUN);
    loop->op->read(loop->call->cpu, run);
}

static void add_summary(const row_loop *loop, td_row_summary *total, const td_row_summary *part)
{
    if (total->count == 0) {
        *total = *part;
    } else {
        loop->op->merge(total, part);
    }
}

static td_row_summary summarize(const row_loop *loop, int64_t row, int64_t from, int64_t to)
{
    td_row_summary total = {0};
    td_row_run run;

    open_run(loop, &run, row);
    for (int64_t column = from; column < to; column += TD_ROW_RUN) {
        read_run(loop, &run, column);
        loop->op->summarize(loop->call->cpu, &run);
        add_summary(loop, &total, &run.summaries[0]);
    }
    return total;
}

static void rewrite(const row_loop *loop, int64_t row, td_row_summary total, int64_t from,
                    int64_t to)
{
    td_row_run run;

    open_run(loop, &run, row);
    run.summaries[0] = total;
    for (int64_t column = from; column < to; column += TD_ROW_RUN) {
        read_run(loop, &run, column);
        loop->op->write(loop->call->cpu, &run);
    }
}

static void run_narrow_rows(const void *context, int64_t from, int64_t to, int member)
{
    const row_loop *loop = context;
    const int64_t most = TD_MIN(TD_DIVIDE_UP(TD_RUN, loop->width), TD_RUN_ROWS);
    td_row_run run;

    (void)member;
    for (open_run(loop, &run, from); run.row < to; run.row += run.rows) {
        run.rows = (int)TD_MIN(to - run.row, most);
        read_run(loop, &run, 0);
        loop->op->summarize(loop->call->cpu, &run);
        loop->op->write(loop->call->cpu, &run);
    }
}

static void run_wide_rows(const void *context, int64_t from, int64_t to, int member)
{
    const row_loop *loop = context;

    (void)member;
    for (int64_t row = from; row < to; row++) {
        rewrite(loop, row, summarize(loop, row, 0, loop->width), 0, loop->width);
    }
}

static void summarize_part(const void *context, int64_t from, int64_t to, int member)
{
    const row_loop *loop = context;

    (void)member;
    loop->parts[from / loop->part_width] = summarize(loop, loop->row, from, to);
}

static void rewrite_part(const void *context, int64_t from, int64_t to, int member)
{
    const row_loop *loop = context;

    (void)member;
    rewrite(loop, loop->row, loop->total, from, to);
}

void td_run_rows(const td_op_call *call, const td_row_op *op, const void *terms)
{
    const int64_t width = td_last_dim(&call->outputs[0]);
    const int64_t rows = td_element_count(&call->outputs[0]) / width;
    td_row_summary parts[MAX_PARTS];
    row_loop loop = {.call = call, .op = op, .terms = terms, .width = width, .parts = parts};

    if (width <= WIDEST_WHOLE_ROW) {
        td_parallel_for(call->cpu, rows, td_grain_for(width),
                        width <= TD_ROW_RUN ? run_narrow_rows : run_wide_rows, &loop);
        return;
    }
    loop.part_width = TD_ROUND_UP(TD_DIVIDE_UP(width, MAX_PARTS), TD_GRAIN);
    for (; loop.row < rows; loop.row++) {
        td_parallel_for(call->cpu, width, loop.part_width, summarize_part, &loop);
        if (!td_keep_going()) {
            return; // some parts have no summary
        }
        loop.total = (td_row_summary){0};
        for (int64_t part = 0; part * loop.part_width < width; part++) {
            add_summary(&loop, &loop.total, &parts[part]);
        }
        td_parallel_for(call->cpu, width, loop.part_width, rewrite_part, &loop);
    }
}
