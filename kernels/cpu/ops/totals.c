// Each loop is compiled for every kind of fold and dtype of terms, so that it has no switch left.
#include "kernels/cpu/ops/totals.h"

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"

// So many rows are added for each load and store of a total.
#define ROWS 4

// A scan of fewer lines than this takes them one at a time.
#define FEW_LINES 4

typedef struct {
    enum {
        CLEAR,
        ADD,
        MERGE,
        FINISH
    } action;
    const td_folder *folder;
    td_totals totals;
    td_totals more;
    const td_terms *terms;
    int64_t count;
} task;

// What the loops take as constants.
typedef struct {
    td_fold_kind kind;
    bool takes_integers;
    bool is_narrow; // the terms have 32 bits
    bool has_factors;
    bool scans;
    bool negates;
} variant;

TD_INLINE td_term term_at(const variant is, const void *terms, int64_t i)
{
    td_term term;

    if (is.takes_integers) {
        term.integer = is.is_narrow ? ((const int32_t *)terms)[i] : ((const int64_t *)terms)[i];
    } else {
        term.real = is.is_narrow ? ((const float *)terms)[i] : ((const double *)terms)[i];
    }
    return term;
}

TD_INLINE void put_term(const variant is, void *terms, int64_t i, td_term term)
{
    if (is.takes_integers) {
        ((int64_t *)terms)[i] = term.integer;
    } else {
        ((double *)terms)[i] = term.real;
    }
}

TD_INLINE bool has_places(const variant is)
{
    return is.kind == TD_FOLD_EXTREME || is.kind == TD_FOLD_INTEGER_EXTREME;
}

TD_INLINE td_partial total_at(const variant is, const td_totals totals, int64_t i)
{
    td_partial total = {term_at((variant){.takes_integers = is.takes_integers}, totals.first, i),
                        {0}};

    if (has_places(is) || is.kind == TD_FOLD_MOMENTS) {
        total.second = term_at((variant){.takes_integers = has_places(is)}, totals.second, i);
    }
    return total;
}

TD_INLINE void put_total(const variant is, const td_totals totals, int64_t i, td_partial total)
{
    put_term(is, totals.first, i, total.first);
    if (has_places(is) || is.kind == TD_FOLD_MOMENTS) {
        put_term((variant){.takes_integers = has_places(is)}, totals.second, i, total.second);
    }
}

// An extreme that nothing has beaten is at place 0: every value of its line then equals it.
TD_INLINE td_partial empty_total(const variant is)
{
    return (td_partial){td_empty_partial(is.kind).first, {0}};
}

// `more` comes later in its line, so of two equal extremes `total` stays.
TD_INLINE td_partial extended(const variant is, td_partial total, td_partial more)
{
    if (!has_places(is)) {
        return td_merge_partials(is.kind, total, more);
    }
    if (is.takes_integers) {
        const bool wins = more.first.integer < total.first.integer;

        total.first.integer = wins ? more.first.integer : total.first.integer;
        total.second.integer = wins ? more.second.integer : total.second.integer;
        return total;
    }

    const double least = total.first.real;
    const double wins = isgreaterequal(more.first.real, least) ? 0 : least == least;

    total.first.real = wins != 0 ? more.first.real : least;
    total.second.integer = wins != 0 ? more.second.integer : total.second.integer;
    return total;
}

// Where some rows of a slab are.
typedef struct {
    int64_t total;
    int64_t term;
    int64_t row;
    int64_t width;
} rows_at;

TD_INLINE void add_rows(const variant is, const td_fold fold, const td_totals totals,
                        const td_terms terms, const rows_at at, int rows)
{
    const int64_t place_step = terms.is_flat ? terms.width : 1;
    const int64_t columns_count = terms.is_flat ? -1 : 0;
    const int64_t written = (at.total * terms.rows) + at.row * terms.width;

    // The rows are then folded among themselves, which need not wait for the total.
    const bool is_apart = !is.scans && !has_places(is);

    TD_SIMD
    for (int64_t j = 0; j < at.width; j++) {
        const td_term pivot = {is.kind == TD_FOLD_MOMENTS ? terms.pivots[at.total + j] : 0};
        const td_partial before = total_at(is, totals, at.total + j);
        td_partial total = before;

#pragma GCC unroll 4
        for (int r = 0; r < rows; r++) {
            const int64_t i = at.term + r * terms.stride + j;
            const int64_t place = terms.place + (at.row + r) * place_step + (j & columns_count);
            td_term term = term_at(is, terms.values, i);

            if (is.has_factors) {
                term = td_multiply_terms(is.takes_integers, term, term_at(is, terms.factors, i));
            }

            const td_partial one = td_partial_of(is.kind, &fold, term, place, pivot);
            total = r == 0 && is_apart ? one : extended(is, total, one);
            if (is.scans) {
                put_term(is, terms.running, written + r * terms.width + j, total.first);
            }
        }
        put_total(is, totals, at.total + j, is_apart ? extended(is, before, total) : total);
    }
}

// Runs `statement` for each group of `rows` rows, which is `at`.
#define FOR_ROWS(terms, statement)                                                                 \
    for (int64_t slab = 0; slab < (terms).slabs; slab++) {                                         \
        rows_at at = {slab * (terms).width, slab * ((terms).rows * (terms).stride + (terms).tail), \
                      0, (terms).width};                                                           \
                                                                                                   \
        for (; at.row + ROWS <= (terms).rows; at.row += ROWS, at.term += ROWS * (terms).stride) {  \
            const int rows = ROWS;                                                                 \
            statement;                                                                             \
        }                                                                                          \
        for (; at.row <= (terms).rows; at.row++, at.term += (terms).stride) {                      \
            const int rows = 1;                                                                    \
            at.width = at.row < (terms).rows ? (terms).width : (terms).tail;                       \
            statement;                                                                             \
        }                                                                                          \
    }

// A sum takes two terms at a time, as each addition to the total waits for the one before.
TD_INLINE void scan_line(const variant is, const td_totals totals, const td_terms terms,
                         int64_t slab, int64_t line)
{
    const int64_t end = (slab + 1) * terms.rows * terms.width;
    td_partial total = total_at(is, totals, slab * terms.width + line);
    int64_t i = slab * terms.rows * terms.width + line;

    for (; is.kind == TD_FOLD_SUM && i + terms.width < end; i += 2 * terms.width) {
        const double term = term_at(is, terms.values, i).real;

        ((double *)terms.running)[i] = total.first.real + term;
        total.first.real += term + term_at(is, terms.values, i + terms.width).real;
        ((double *)terms.running)[i + terms.width] = total.first.real;
    }
    for (; i < end; i += terms.width) {
        total = td_merge_partials(is.kind, total, (td_partial){term_at(is, terms.values, i), {0}});
        put_term(is, terms.running, i, total.first);
    }
    put_total(is, totals, slab * terms.width + line, total);
}

typedef double chains __attribute__((vector_size(32)));

TD_INLINE void read_four(const variant is, chains *out, const void *terms, int64_t i)
{
    float __attribute__((vector_size(16))) narrow;

    if (is.is_narrow) {
        memcpy(&narrow, (const float *)terms + i, sizeof narrow);
        *out = (chains){narrow[0], narrow[1], narrow[2], narrow[3]};
    } else {
        memcpy(out, (const double *)terms + i, sizeof *out);
    }
}

#define JOINED(a, b) (is.kind == TD_FOLD_SUM ? (a) + (b) : (a) * (b))

TD_INLINE void add_four(const variant is, chains *totals, const td_terms terms, int64_t i)
{
    chains values;
    chains factors = {1, 1, 1, 1};

    read_four(is, &values, terms.values, i);
    if (is.has_factors) {
        read_four(is, &factors, terms.factors, i);
    }
    *totals = JOINED(*totals, values * factors);
}

// A slab that is one line of reals. Its chains stay in registers.
TD_INLINE void add_line(const variant is, double *total, const td_terms terms, int64_t slab)
{
    const double empty = td_empty_partial(is.kind).first.real;
    const chains none = {empty, empty, empty, empty};
    const int64_t end = (slab + 1) * terms.rows;
    int64_t i = slab * terms.rows;
    chains parts[] = {none, none, none, none};
    double rest = *total;

    for (; i + 16 <= end; i += 16) {
#pragma GCC unroll 4
        for (int64_t part = 0; part < 4; part++) {
            add_four(is, &parts[part], terms, i + 4 * part);
        }
    }
    for (; i + 4 <= end; i += 4) {
        add_four(is, &parts[0], terms, i);
    }
    for (; i < end; i++) {
        const double factor = is.has_factors ? term_at(is, terms.factors, i).real : 1;

        rest = JOINED(rest, term_at(is, terms.values, i).real * factor);
    }

    const chains all = JOINED(JOINED(parts[0], parts[1]), JOINED(parts[2], parts[3]));
    *total = JOINED(rest, JOINED(JOINED(all[0], all[1]), JOINED(all[2], all[3])));
}

TD_INLINE void add_as(const variant is, const task *job)
{
    const td_fold fold = {.negates = is.negates};
    const td_totals totals = job->totals;
    const td_terms terms = *job->terms;

    if (!is.scans && td_adds_lines(is.kind) && terms.stride == 1) {
        for (int64_t slab = 0; slab < terms.slabs; slab++) {
            add_line(is, (double *)totals.first + slab, terms, slab);
        }
        return;
    }
    if (!is.scans || terms.width >= FEW_LINES || terms.stride != terms.width) {
        FOR_ROWS(terms, add_rows(is, fold, totals, terms, at, rows))
        return;
    }
    for (int64_t slab = 0; slab < terms.slabs; slab++) {
        for (int64_t line = 0; line < terms.width; line++) {
            scan_line(is, totals, terms, slab, line);
        }
    }
}

TD_INLINE void add(td_fold_kind kind, bool takes_integers, bool is_narrow, const task *job)
{
    const bool is_sum = kind == TD_FOLD_SUM || kind == TD_FOLD_INTEGER_SUM;
    const bool is_product = kind == TD_FOLD_PRODUCT || kind == TD_FOLD_INTEGER_PRODUCT;

    if (is_sum && job->terms->factors) {
        add_as((variant){kind, takes_integers, is_narrow, .has_factors = true}, job);
    } else if ((is_sum || is_product) && job->terms->running) {
        add_as((variant){kind, takes_integers, is_narrow, .scans = true}, job);
    } else if (has_places((variant){.kind = kind}) && job->folder->fold.negates) {
        add_as((variant){kind, takes_integers, is_narrow, .negates = true}, job);
    } else {
        add_as((variant){kind, takes_integers, .is_narrow = is_narrow}, job);
    }
}

TD_INLINE void finish_as(const variant is, td_op_id op, const task job)
{
    td_fold fold = job.folder->fold;

    fold.op = op;
    TD_SIMD
    for (int64_t i = 0; i < job.count; i++) {
        put_term(is, job.totals.first, i, td_fold_result(&fold, total_at(is, job.totals, i)));
    }
}

TD_INLINE void run_fold(td_fold_kind kind, bool takes_integers, const task job)
{
    const variant is = {.kind = kind, .takes_integers = takes_integers};
    const td_op_id op = job.folder->fold.op;

    if (job.action == CLEAR) {
        TD_SIMD
        for (int64_t i = 0; i < job.count; i++) {
            put_total(is, job.totals, i, empty_total(is));
        }
    } else if (job.action == MERGE) {
        TD_SIMD
        for (int64_t i = 0; i < job.count; i++) {
            put_total(
                is, job.totals, i,
                td_merge_partials(kind, total_at(is, job.totals, i), total_at(is, job.more, i)));
        }
    } else if (job.action == ADD && td_dtype_size(job.folder->dtype) == 4) {
        add(kind, takes_integers, true, &job);
    } else if (job.action == ADD) {
        add(kind, takes_integers, false, &job);
    } else if (kind == TD_FOLD_SUM && op == TD_OP_mean) {
        finish_as(is, TD_OP_mean, job);
    } else if (kind == TD_FOLD_SUM && op == TD_OP_rms) {
        finish_as(is, TD_OP_rms, job);
    } else if (kind == TD_FOLD_MOMENTS) {
        finish_as(is, op == TD_OP_var ? TD_OP_var : TD_OP_stddev, job);
    }
}

// ---- min and max. A NaN stays. ----

#define NAN_OF(x) _Generic(x, float : NAN, double : (double)NAN, default : 0)

#define KEEP_ROWS(type, beats)                                                                     \
    TD_SIMD for (int64_t j = 0; j < at.width; j++)                                                 \
    {                                                                                              \
        type best = ((type *)job.totals.first)[at.total + j];                                      \
        bool has_nan = false;                                                                      \
                                                                                                   \
        _Pragma("GCC unroll 4") for (int r = 0; r < rows; r++)                                     \
        {                                                                                          \
            const type x = ((const type *)terms.values)[at.term + r * terms.stride + j];           \
                                                                                                   \
            best = x beats best ? x : best;                                                        \
            has_nan |= x != x;                                                                     \
        }                                                                                          \
        ((type *)job.totals.first)[at.total + j] = has_nan ? NAN_OF(best) : best;                  \
    }

#define KEEP(type, least, greatest)                                                                \
    if (job.action == CLEAR) {                                                                     \
        TD_SIMD for (int64_t i = 0; i < job.count; i++)                                            \
        {                                                                                          \
            ((type *)job.totals.first)[i] = is_min ? (greatest) : (least);                         \
        }                                                                                          \
    } else if (is_min) {                                                                           \
        FOR_ROWS(terms, KEEP_ROWS(type, <))                                                        \
    } else {                                                                                       \
        FOR_ROWS(terms, KEEP_ROWS(type, >))                                                        \
    }

TD_INLINE void run_extreme(const task job)
{
    const bool is_min = job.folder->fold.op == TD_OP_min;
    const td_terms one_row = {.values = job.more.first, .slabs = 1, .rows = 1, .width = job.count};
    const td_terms terms = job.action == ADD ? *job.terms : one_row;

    if (job.folder->dtype == TD_F32) {
        KEEP(float, -INFINITY, INFINITY)
    } else if (job.folder->dtype == TD_F64) {
        KEEP(double, -INFINITY, INFINITY)
    } else if (job.folder->dtype == TD_I32) {
        KEEP(int32_t, INT32_MIN, INT32_MAX)
    } else {
        KEEP(int64_t, INT64_MIN, INT64_MAX)
    }
}

TD_INLINE void loops(const task *job)
{
    if (td_keeps_terms(job->folder)) {
        run_extreme(*job);
        return;
    }
    switch (job->folder->fold.kind) {
#define RUN_FOLD(kind, takes_integers)                                                             \
    case kind:                                                                                     \
        run_fold(kind, takes_integers, *job);                                                      \
        break;
        TD_FOLDS(RUN_FOLD)
#undef RUN_FOLD
    }
}

TD_VECTORIZE(run, loops, const task *)

void td_clear_totals(const td_folder *folder, td_totals totals, int64_t count)
{
    run(folder->lane, &(task){CLEAR, folder, totals, .count = count});
}

void td_add_terms(const td_folder *folder, td_totals totals, const td_terms *terms)
{
    run(folder->lane, &(task){ADD, folder, totals, .terms = terms});
}

void td_merge_totals(const td_folder *folder, td_totals totals, td_totals more, int64_t count)
{
    run(folder->lane, &(task){MERGE, folder, totals, more, .count = count});
}

void td_write_totals(const td_folder *folder, td_totals totals, int64_t count, const td_tensor *y,
                     int64_t first)
{
    if (folder->fold.op == TD_OP_argmin || folder->fold.op == TD_OP_argmax) {
        td_write_run_as(folder->lane, y, first, totals.second, TD_I64, count);
        return;
    }
    if (!td_keeps_terms(folder)) {
        run(folder->lane, &(task){FINISH, folder, totals, .count = count});
    }
    td_write_run_as(folder->lane, y, first, totals.first, td_totals_dtype(folder), count);
}
