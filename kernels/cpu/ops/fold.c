// Reductions and running totals.
//
// A thread takes a band of neighbouring lines, or a part of one where there are too few bands to
// share out. The shape alone decides the parts, so a result never depends on the threads.
#include "kernels/ops/fold.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/shapes/lines.h"

#define BAND 256         // lines, at the most
#define ENOUGH_ITEMS 256 // to keep any team busy
#define CHAINS 4         // independent totals of one line, so that their latencies overlap

typedef struct {
    const td_op_call *call;
    td_fold fold;
    td_axis_view view;
    td_dtype term_dtype;
    int64_t bands; // in each outer index
    int64_t parts;
    int64_t part_size;
    td_partial *partials; // with several parts: [parts, lines]
    bool scans;           // whether this pass writes running totals
} folding;

// Some places of some lines. Its elements are [places, lines], and view.inner apart by place.
typedef struct {
    int64_t line;  // the first
    int64_t start; // that line's first element
    int64_t part;
    int lines;
} band;

static void read_terms(const folding *job, td_term *terms, int64_t first, int64_t count)
{
    const td_op_call *call = job->call;
    td_term factors[TD_RUN];

    td_read_run_as(call->cpu, terms, job->term_dtype, &call->inputs[0], first, count);
    if (job->fold.has_factor) {
        td_read_run_as(call->cpu, factors, job->term_dtype, &call->inputs[1], first, count);
    }
    for (int64_t i = 0; (job->fold.has_factor || job->fold.squares) && i < count; i++) {
        terms[i] = td_multiply_terms(job->fold.takes_integers, terms[i],
                                     job->fold.squares ? terms[i] : factors[i]);
    }
}

TD_INLINE td_partial fold_line(td_fold_kind kind, const td_fold *fold, const td_term *terms,
                               int count, int64_t place, td_term pivot)
{
    td_partial chains[CHAINS];
    int i = 0;

    for (int chain = 0; chain < CHAINS; chain++) {
        chains[chain] = td_empty_partial(kind);
    }
    for (; i + CHAINS <= count; i += CHAINS) {
#pragma GCC unroll 4
        for (int chain = 0; chain < CHAINS; chain++) {
            chains[chain] = td_merge_partials(
                kind, chains[chain],
                td_partial_of(kind, fold, terms[i + chain], place + i + chain, pivot));
        }
    }
    for (; i < count; i++) {
        chains[0] = td_merge_partials(kind, chains[0],
                                      td_partial_of(kind, fold, terms[i], place + i, pivot));
    }
    for (int chain = 1; chain < CHAINS; chain++) {
        chains[0] = td_merge_partials(kind, chains[0], chains[chain]);
    }
    return chains[0];
}

// Adds the band's part to each line's total.
TD_INLINE void fold_band_as(td_fold_kind kind, const folding *job, const band *at,
                            td_partial *totals)
{
    const int64_t inner = job->view.inner;
    const int64_t end = TD_MIN((at->part + 1) * job->part_size, job->view.size);
    const int64_t step = at->lines == inner ? TD_RUN / inner : 1;
    td_term pivots[BAND];
    td_term terms[TD_RUN];

    memset(pivots, 0, at->lines * sizeof *pivots);
    if (kind == TD_FOLD_MOMENTS && end > 0) {
        read_terms(job, pivots, at->start, at->lines);
    }
    for (int64_t place = at->part * job->part_size; place < end && td_keep_going(); place += step) {
        const int places = (int)TD_MIN(end - place, step);
        const int64_t first = at->start + place * inner;

        read_terms(job, terms, first, places * at->lines);
        if (at->lines == 1 && !job->scans) {
            totals[0] = td_merge_partials(
                kind, totals[0], fold_line(kind, &job->fold, terms, places, place, pivots[0]));
            continue;
        }
        for (int i = 0; i < places; i++) {
            for (int line = 0; line < at->lines; line++) {
                td_term *term = &terms[i * at->lines + line];

                totals[line] = td_merge_partials(
                    kind, totals[line],
                    td_partial_of(kind, &job->fold, *term, place + i, pivots[line]));
                *term = totals[line].first;
            }
        }
        if (job->scans) {
            td_write_run_as(job->call->cpu, &job->call->outputs[0], first, terms, job->term_dtype,
                            places * at->lines);
        }
    }
}

static void fold_band(const folding *job, const band *at, td_partial *totals)
{
    switch (job->fold.kind) {
#define FOLD_AS(kind, takes_integers)                                                              \
    case kind:                                                                                     \
        fold_band_as(kind, job, at, totals);                                                       \
        break;
        TD_FOLDS(FOLD_AS)
#undef FOLD_AS
    }
}

static void write_results(const folding *job, int64_t line, const td_partial *totals, int count)
{
    td_term results[BAND];

    for (int i = 0; i < count; i++) {
        results[i] = td_fold_result(&job->fold, totals[i]);
    }
    td_write_run_as(job->call->cpu, &job->call->outputs[0], line, results,
                    job->fold.gives_integers ? TD_I64 : TD_F64, count);
}

static void fold_item(const folding *job, int64_t item)
{
    const td_axis_view *view = &job->view;
    const int64_t outer = item / job->parts / job->bands;
    const int64_t offset = item / job->parts % job->bands * BAND;
    const band at = {.line = outer * view->inner + offset,
                     .start = outer * view->size * view->inner + offset,
                     .part = item % job->parts,
                     .lines = (int)TD_MIN(view->inner - offset, BAND)};
    const int64_t lines = view->outer * view->inner;
    td_partial totals[BAND];

    for (int i = 0; i < at.lines; i++) {
        totals[i] = job->scans && at.part > 0 ? job->partials[(at.part - 1) * lines + at.line + i]
                                              : td_empty_partial(job->fold.kind);
    }
    fold_band(job, &at, totals);
    if (!job->scans && job->parts > 1) {
        memcpy(&job->partials[at.part * lines + at.line], totals, at.lines * sizeof *totals);
    } else if (!job->scans) {
        write_results(job, at.line, totals, at.lines);
    }
}

static void fold_items(const void *context, int64_t from, int64_t to, int member)
{
    (void)member;
    for (int64_t item = from; item < to; item++) {
        fold_item(context, item);
    }
}

static void run_pass(const folding *job)
{
    td_parallel_for(job->call->cpu, job->view.outer * job->bands * job->parts,
                    td_grain_for(job->part_size * TD_MIN(job->view.inner, BAND)), fold_items, job);
}

// If lines are in several parts, this also leaves in `partials` the total up to the end of each.
static td_status prepare(folding *job, td_op_call *call, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const int64_t bands = TD_DIVIDE_UP(view.inner, BAND);
    const int64_t lines = view.outer * view.inner;
    const int64_t wanted = TD_DIVIDE_UP(ENOUGH_ITEMS, view.outer * bands);

    *job =
        (folding){.call = call, .fold = td_fold_of(call, view.size), .view = view, .bands = bands};
    job->term_dtype = job->fold.takes_integers ? TD_I64 : TD_F64;
    job->part_size =
        TD_MAX(TD_DIVIDE_UP(view.size, wanted), td_grain_for(TD_MIN(view.inner, BAND)));
    job->part_size = TD_MAX(TD_MIN(job->part_size, view.size), 1);
    job->parts = TD_MAX(TD_DIVIDE_UP(view.size, job->part_size), 1);
    if (job->parts == 1) {
        return TD_OK;
    }
    TD_TRY(call->workspace(call, &job->partials, job->parts * lines * sizeof(td_partial), error));
    run_pass(job);
    for (int64_t i = lines; i < job->parts * lines; i++) {
        job->partials[i] =
            td_merge_partials(job->fold.kind, job->partials[i - lines], job->partials[i]);
    }
    return TD_OK;
}

td_status td_reduce_on_cpu(td_op_call *call, td_error *error)
{
    const int64_t lines = td_element_count(&call->outputs[0]);
    folding job;

    TD_TRY(prepare(&job, call, error));
    if (job.parts == 1) {
        run_pass(&job);
        return TD_OK;
    }
    for (int64_t line = 0; line < lines; line += BAND) {
        write_results(&job, line, &job.partials[(job.parts - 1) * lines + line],
                      (int)TD_MIN(lines - line, BAND));
    }
    return TD_OK;
}

td_status td_scan_on_cpu(td_op_call *call, td_error *error)
{
    folding job;

    TD_TRY(prepare(&job, call, error));
    job.scans = true;
    run_pass(&job);
    return TD_OK;
}
