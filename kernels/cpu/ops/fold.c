// Reductions and running totals.
//
// A thread takes a band of neighbouring lines, or a part of one where there are too few bands to
// share out. The shape alone decides the parts, so a result never depends on the threads.
//
// Vectors run across the lines of a band. Where few lines lie side by side, each is dealt out to
// several chains, which are merged at the end. Short rows are transposed instead.
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/totals.h"
#include "kernels/ops/shapes/lines.h"

#define BAND 512         // totals, at the most
#define TERMS 4096       // that are read at a time
#define ENOUGH_ITEMS 256 // to keep any team busy
#define SHORTEST_PART (4 * TD_GRAIN)
#define SHORT_ROW 32

typedef struct {
    const td_op_call *call;
    td_folder folder;
    td_axis_view view;
    int64_t slabs;  // outer indices in a band. If several, their lines are whole
    int64_t bands;  // in each outer index
    int64_t chains; // for each line: a power of two
    int64_t parts;
    int64_t part_size;
    td_term *partials; // with several parts: [bands, parts, 2, lines of the widest band]
    bool scans;        // whether this pass writes running totals
} folding;

// Some places of some lines. Its elements are [slabs, places, lines].
typedef struct {
    int64_t line;  // the first
    int64_t start; // that line's first element
    int64_t slabs;
    int64_t lines; // in each slab
} band;

typedef struct {
    _Alignas(64) td_term first[BAND];
    td_term second[BAND];
} band_totals;

typedef struct {
    _Alignas(64) td_term terms[TERMS];
} term_buffer;

static band band_at(const folding *job, int64_t index)
{
    const td_axis_view *view = &job->view;
    const int64_t outer = index / job->bands * job->slabs;
    const int64_t offset = index % job->bands * BAND;

    return (band){outer * view->inner + offset, outer * view->size * view->inner + offset,
                  TD_MIN(view->outer - outer, job->slabs), TD_MIN(view->inner - offset, BAND)};
}

static td_totals totals_in(band_totals *room)
{
    return (td_totals){room->first, room->second};
}

static td_totals partials_of(const folding *job, int64_t index, int64_t part)
{
    const int64_t lines = TD_MIN(job->view.inner, BAND);
    td_term *first = job->partials + (index * job->parts + part) * 2 * lines;

    return (td_totals){first, first + lines};
}

static void copy_totals(td_totals out, td_totals in, int64_t count)
{
    memcpy(out.first, in.first, count * sizeof(td_term));
    memcpy(out.second, in.second, count * sizeof(td_term));
}

// ---- A part of a band ----

// Each line's first value, for each of its chains.
static void read_pivots(const folding *job, const band *at, double *pivots)
{
    const td_tensor *x = &job->call->inputs[0];
    const int64_t size = (int64_t)td_dtype_size(x->dtype);
    td_term stored[BAND];
    double firsts[BAND];

    td_copy_blocks(&(td_blocks){stored, at->lines * size, td_element_at(x, at->start),
                                job->view.size * job->view.inner * size, at->slabs,
                                at->lines * size, NULL});
    td_convert_run(job->call->cpu, firsts, TD_F64, stored, x->dtype, at->slabs * at->lines);
    for (int64_t chain = 0; chain < job->chains; chain++) {
        const int64_t bytes = at->lines * (int64_t)sizeof(double);

        td_copy_blocks(&(td_blocks){pivots + chain * at->lines, job->chains * bytes, firsts, bytes,
                                    at->slabs, bytes, NULL});
    }
}

static bool is_read_in_place(const folding *job)
{
    const td_tensor *inputs = job->call->inputs;

    return inputs[0].dtype == job->folder.dtype &&
           (!job->folder.fold.has_factor || inputs[1].dtype == job->folder.dtype);
}

static bool is_turned(const folding *job)
{
    return job->view.inner == 1 && job->view.size < SHORT_ROW && !job->scans && job->slabs > 1;
}

static const void *read_input(const folding *job, const band *at, int input, int64_t first,
                              int64_t places, term_buffer *buffer)
{
    const td_cpu_lane *lane = job->call->cpu;
    const td_tensor *x = &job->call->inputs[input];
    const td_dtype dtype = job->folder.dtype;
    const size_t size = td_dtype_size(dtype);
    const int64_t count = at->slabs * places * at->lines;

    if (is_turned(job)) {
        term_buffer rows;

        td_transpose_tile(&(td_turn){buffer, at->slabs,
                                     td_view_run(lane, &rows, dtype, x, first, count), places,
                                     at->slabs, places, size});
        return buffer;
    }
    if (at->lines == job->view.inner || is_read_in_place(job)) {
        return td_view_run(lane, buffer, dtype, x, first, count);
    }
    for (int64_t i = 0; i < places; i++) {
        td_read_run_as(lane, (char *)buffer + i * at->lines * size, dtype, x,
                       first + i * job->view.inner, at->lines);
    }
    return buffer;
}

static void write_running(const folding *job, const band *at, int64_t first, int64_t places,
                          const td_term *running)
{
    const int64_t rows = at->lines == job->view.inner ? 1 : places;

    for (int64_t i = 0; i < rows; i++) {
        td_write_run_as(job->call->cpu, &job->call->outputs[0], first + i * job->view.inner,
                        running + i * at->lines, td_totals_dtype(&job->folder),
                        at->slabs * at->lines * places / rows);
    }
}

static void add_places(const folding *job, const band *at, td_totals totals, const double *pivots,
                       int64_t place, int64_t places)
{
    const int64_t first = at->start + place * job->view.inner;
    term_buffer values;
    term_buffer other; // for factors, or for running totals
    td_term *running =
        job->scans && job->bands == 1
            ? td_place_run(&other, td_totals_dtype(&job->folder), &job->call->outputs[0], first)
            : other.terms;
    td_terms terms = {
        .values = read_input(job, at, 0, first, places, &values),
        .pivots = pivots,
        .running = job->scans ? running : NULL,
        .slabs = is_turned(job) ? 1 : at->slabs,
        .rows = places / job->chains,
        .width = is_turned(job) ? at->slabs : job->chains * at->lines,
        .tail = places % job->chains * at->lines,
        .is_flat = job->chains > 1,
    };

    terms.stride = job->bands > 1 && is_read_in_place(job) ? job->view.inner : terms.width;
    terms.place = terms.is_flat ? place * at->lines : place;
    terms.factors = job->folder.fold.has_factor ? read_input(job, at, 1, first, places, &other)
                    : job->folder.fold.squares  ? terms.values
                                                : NULL;
    td_add_terms(&job->folder, totals, &terms);
    if (job->scans) {
        write_running(job, at, first, places, running);
    }
}

// From [slabs, chains, lines] to [slabs, lines], where there is either one slab or one line.
static void merge_chains(const folding *job, const band *at, band_totals *room)
{
    const size_t size = td_dtype_size(td_totals_dtype(&job->folder));
    const td_fold *fold = &job->folder.fold;
    const int64_t lines = at->slabs * at->lines;
    const int64_t count = job->chains * lines;
    band_totals turned;
    td_totals totals = totals_in(&turned);

    td_transpose_tile(&(td_turn){turned.first, at->slabs, room->first, count / at->slabs, at->slabs,
                                 count / at->slabs, size});
    td_transpose_tile(&(td_turn){turned.second, at->slabs, room->second, count / at->slabs,
                                 at->slabs, count / at->slabs, sizeof(td_term)});
    for (int64_t half = count / 2; half >= lines; half /= 2) {
        const td_totals upper = {(char *)turned.first + half * size, turned.second + half};

        td_merge_totals(&job->folder, totals, upper, half);
    }
    for (int64_t i = 0; (fold->op == TD_OP_argmin || fold->op == TD_OP_argmax) && i < lines; i++) {
        turned.second[i].integer /= at->lines;
    }
    copy_totals(totals_in(room), totals, lines);
}

static void fold_part(const folding *job, int64_t index, int64_t part)
{
    const band at = band_at(job, index);
    const int64_t lines = at.slabs * at.lines;
    const int64_t end = TD_MIN((part + 1) * job->part_size, job->view.size);
    const int64_t step = at.slabs > 1 ? end : TERMS / (job->chains * lines) * job->chains;
    double pivots[BAND];
    band_totals room;

    if (job->scans && part > 0) {
        copy_totals(totals_in(&room), partials_of(job, index, part - 1), lines);
    } else {
        td_clear_totals(&job->folder, totals_in(&room), job->chains * lines);
    }
    if (job->folder.fold.kind == TD_FOLD_MOMENTS && end > 0) {
        read_pivots(job, &at, pivots);
    }
    for (int64_t place = part * job->part_size; place < end && td_keep_going(); place += step) {
        add_places(job, &at, totals_in(&room), pivots, place, TD_MIN(end - place, step));
    }
    if (job->chains > 1) {
        merge_chains(job, &at, &room);
    }
    if (!job->scans && job->parts > 1) {
        copy_totals(partials_of(job, index, part), totals_in(&room), lines);
    } else if (!job->scans) {
        td_write_totals(&job->folder, totals_in(&room), lines, &job->call->outputs[0], at.line);
    }
}

// ---- The passes ----

static int64_t band_count(const folding *job)
{
    return TD_DIVIDE_UP(job->view.outer, job->slabs) * job->bands;
}

static void fold_items(const void *context, int64_t from, int64_t to, int member)
{
    const folding *job = context;

    (void)member;
    for (int64_t item = from; item < to; item++) {
        fold_part(job, item / job->parts, item % job->parts);
    }
}

// Rows need enough chains to fill a vector. Long slabs take more, which hides an addition's delay.
static int64_t chains_for(const folding *job)
{
    const td_axis_view *view = &job->view;
    int64_t chains = 1;

    if (job->scans || view->size < SHORT_ROW ||
        (view->inner == 1 && td_adds_lines(job->folder.fold.kind))) {
        return 1;
    }
    if (job->slabs > 1) {
        return view->inner == 1 ? 16 : 1;
    }
    while (chains * view->inner < 64 && 4 * chains < view->size) {
        chains *= 2;
    }
    return chains;
}

static void run_pass(folding *job)
{
    const int64_t lines = TD_MIN(job->view.inner, BAND);

    job->chains = chains_for(job);
    job->slabs = TD_MIN(job->slabs, BAND / (job->chains * lines));
    td_parallel_for(job->call->cpu, band_count(job) * job->parts,
                    td_grain_for(job->slabs * job->part_size * lines), fold_items, job);
}

// Leaves in each part the totals up to its end. A reduction then writes those of the last.
static void join_parts(const void *context, int64_t from, int64_t to, int member)
{
    const folding *job = context;

    (void)member;
    for (int64_t index = from; index < to; index++) {
        const band at = band_at(job, index);
        band_totals room;

        copy_totals(totals_in(&room), partials_of(job, index, 0), at.lines);
        for (int64_t part = 1; part < job->parts; part++) {
            td_merge_totals(&job->folder, totals_in(&room), partials_of(job, index, part),
                            at.lines);
            copy_totals(partials_of(job, index, part), totals_in(&room), at.lines);
        }
        if (!job->scans) {
            td_write_totals(&job->folder, totals_in(&room), at.lines, &job->call->outputs[0],
                            at.line);
        }
    }
}

// The narrowest that holds the inputs exactly.
static td_dtype term_dtype(const td_op_call *call, bool takes_integers)
{
    bool is_wide = false;

    for (const td_tensor *x = call->inputs; x < call->inputs + call->input_count; x++) {
        is_wide |= td_dtype_size(x->dtype) == 8 || (x->dtype == TD_I32 && !takes_integers);
    }
    return takes_integers ? (is_wide ? TD_I64 : TD_I32) : (is_wide ? TD_F64 : TD_F32);
}

static td_status fold_lines(td_op_call *call, bool scans, td_error *error)
{
    const td_axis_view view = td_lines_of(call);
    const td_fold fold = td_fold_of(call, view.size);
    const int64_t lines = TD_MIN(view.inner, BAND);
    folding job = {
        .call = call,
        .folder = {call->cpu, fold, term_dtype(call, fold.takes_integers)},
        .view = view,
        .slabs = TD_MAX(TERMS / TD_MAX(view.size, 1) / view.inner, 1),
        .bands = TD_DIVIDE_UP(view.inner, BAND),
    };
    const int64_t wanted = TD_DIVIDE_UP(ENOUGH_ITEMS, view.outer * job.bands);

    job.slabs = TD_MIN(job.slabs, view.outer);
    job.part_size = TD_MAX(TD_DIVIDE_UP(view.size, wanted), SHORTEST_PART / lines);
    job.part_size = TD_MAX(TD_MIN(job.part_size, view.size), 1);
    job.parts = TD_MAX(TD_DIVIDE_UP(view.size, job.part_size), 1);
    if (job.parts > 1) {
        TD_TRY(call->workspace(call, &job.partials,
                               band_count(&job) * job.parts * 2 * lines * sizeof(td_term), error));
        run_pass(&job);
        job.scans = scans;
        td_parallel_for(call->cpu, band_count(&job), td_grain_for(job.parts * lines), join_parts,
                        &job);
    }
    if (scans || job.parts == 1) {
        job.scans = scans;
        run_pass(&job);
    }
    return TD_OK;
}

td_status td_reduce_on_cpu(td_op_call *call, td_error *error)
{
    return fold_lines(call, false, error);
}

td_status td_scan_on_cpu(td_op_call *call, td_error *error)
{
    return fold_lines(call, true, error);
}
