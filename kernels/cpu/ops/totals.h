// The totals of many lines side by side, so that a vector instruction adds to several at once.
#ifndef TD_CPU_OPS_TOTALS_H
#define TD_CPU_OPS_TOTALS_H

#include "kernels/cpu/lane.h"
#include "kernels/ops/fold.h"

typedef struct {
    const td_cpu_lane *lane;
    td_fold fold;
    td_dtype dtype; // of the terms: f32, f64, i32 or i64
} td_folder;

// An array for each member of td_partial. min and max need no place, so they use only the first,
// and keep it in the terms' dtype.
typedef struct {
    void *first;
    void *second;
} td_totals;

static inline bool td_keeps_terms(const td_folder *folder)
{
    return folder->fold.op == TD_OP_min || folder->fold.op == TD_OP_max;
}

// Whether the kind is fast for a width of 1, and so needs no chains for such a line.
static inline bool td_adds_lines(td_fold_kind kind)
{
    return kind == TD_FOLD_SUM || kind == TD_FOLD_PRODUCT;
}

// Of the first array.
static inline td_dtype td_totals_dtype(const td_folder *folder)
{
    return td_keeps_terms(folder) ? folder->dtype : folder->fold.takes_integers ? TD_I64 : TD_F64;
}

// Slabs of terms, each of some whole rows and then a short one. Every slab has `width` totals, and
// each column is added to one of them.
typedef struct {
    const void *values;
    const void *factors;  // or NULL
    const double *pivots; // for moments, one for each total
    void *running;        // or NULL. A scan's totals after each term go here, densely
    int64_t slabs;
    int64_t rows;
    int64_t width;
    int64_t tail;   // the terms of the short row
    int64_t stride; // from row to row
    int64_t place;  // of the first row
    bool is_flat;   // whether places count terms, and not rows
} td_terms;

void td_clear_totals(const td_folder *folder, td_totals totals, int64_t count);
void td_add_terms(const td_folder *folder, td_totals totals, const td_terms *terms);
void td_merge_totals(const td_folder *folder, td_totals totals, td_totals more, int64_t count);

// Turns totals into results, and writes them to `y` from element `first` on.
void td_write_totals(const td_folder *folder, td_totals totals, int64_t count, const td_tensor *y,
                     int64_t first);

#endif
