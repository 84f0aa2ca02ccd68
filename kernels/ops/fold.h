// The arithmetic of reductions and running totals, which both back ends share.
//
// Floats are folded in f64, which costs nothing beside reading them, and integers in i64, where
// they wrap. Callers pass the kind of fold as a constant, so that the switches fall away.
#ifndef TD_OPS_FOLD_H
#define TD_OPS_FOLD_H

#include <math.h>

#include "kernels/ops/shapes/rules.h"

// X(kind, whether it takes integers)
#define TD_FOLDS(X)                                                                                \
    X(TD_FOLD_SUM, false)                                                                          \
    X(TD_FOLD_PRODUCT, false)                                                                      \
    X(TD_FOLD_MOMENTS, false)                                                                      \
    X(TD_FOLD_EXTREME, false)                                                                      \
    X(TD_FOLD_INTEGER_SUM, true)                                                                   \
    X(TD_FOLD_INTEGER_PRODUCT, true)                                                               \
    X(TD_FOLD_INTEGER_EXTREME, true)

typedef enum {
#define TD_FOLD_NAME(kind, takes_integers) kind,
    TD_FOLDS(TD_FOLD_NAME)
#undef TD_FOLD_NAME
} td_fold_kind;

typedef union {
    double real;
    int64_t integer;
} td_term;

// What some of a line's values come to.
//
//   a sum or a product   `first`
//   moments              sums of the distances from the line's first value, and of their squares
//   an extreme           the least, after any negation, and its place in the line
typedef struct {
    td_term first;
    td_term second;
} td_partial;

typedef struct {
    td_op_id op;
    td_fold_kind kind;
    bool takes_integers;
    bool negates;    // a greatest value is the least of the negated
    bool squares;    // each value is multiplied by itself
    bool has_factor; // or by the second input's
    bool gives_integers;
    double count;   // of a line's values
    double freedom; // the same, less the correction
} td_fold;

static inline td_fold td_fold_of(const td_op_call *call, int64_t size)
{
    const td_op_id op = call->op;
    const bool is_place = op == TD_OP_argmin || op == TD_OP_argmax;
    const bool integers = !td_is_float(is_place ? call->inputs[0].dtype : call->outputs[0].dtype);
    td_fold fold;

    if (op == TD_OP_prod || op == TD_OP_cumprod) {
        fold.kind = integers ? TD_FOLD_INTEGER_PRODUCT : TD_FOLD_PRODUCT;
    } else if (op == TD_OP_min || op == TD_OP_max || is_place) {
        fold.kind = integers ? TD_FOLD_INTEGER_EXTREME : TD_FOLD_EXTREME;
    } else if (op == TD_OP_var || op == TD_OP_stddev) {
        fold.kind = TD_FOLD_MOMENTS;
    } else {
        fold.kind = integers ? TD_FOLD_INTEGER_SUM : TD_FOLD_SUM;
    }
    fold.op = op;
    fold.takes_integers = integers;
    fold.negates = op == TD_OP_max || op == TD_OP_argmax;
    fold.squares = op == TD_OP_rms;
    fold.has_factor = op == TD_OP_mulsum;
    fold.gives_integers = integers || is_place;
    fold.count = (double)size;
    fold.freedom = fmax(fold.count - call->attributes.correction, 0);
    return fold;
}

TD_SHARED td_partial td_empty_partial(td_fold_kind kind)
{
    td_partial empty = {{0}, {0}};

    if (kind == TD_FOLD_PRODUCT) {
        empty.first.real = 1;
    } else if (kind == TD_FOLD_INTEGER_PRODUCT) {
        empty.first.integer = 1;
    } else if (kind == TD_FOLD_EXTREME) {
        empty.first.real = INFINITY;
        empty.second.integer = INT64_MAX;
    } else if (kind == TD_FOLD_INTEGER_EXTREME) {
        empty.first.integer = INT64_MAX;
        empty.second.integer = INT64_MAX;
    }
    return empty;
}

TD_SHARED td_term td_multiply_terms(bool integers, td_term a, td_term b)
{
    if (integers) {
        a.integer = (int64_t)((uint64_t)a.integer * (uint64_t)b.integer);
    } else {
        a.real *= b.real;
    }
    return a;
}

// Of one value. Measuring from `pivot`, the line's first, keeps the variance accurate when the mean
// dwarfs the spread.
TD_SHARED td_partial td_partial_of(td_fold_kind kind, const td_fold *fold, td_term value,
                                   int64_t place, td_term pivot)
{
    td_partial one = {value, {0}};

    if (kind == TD_FOLD_MOMENTS) {
        one.first.real = value.real - pivot.real;
        one.second.real = one.first.real * one.first.real;
    } else if (kind == TD_FOLD_EXTREME) {
        one.first.real = fold->negates ? -value.real : value.real;
        one.second.integer = place;
    } else if (kind == TD_FOLD_INTEGER_EXTREME) {
        one.first.integer = fold->negates ? ~value.integer : value.integer;
        one.second.integer = place;
    }
    return one;
}

// NaN beats every number, and the earlier of two equals wins.
TD_SHARED bool td_real_beats(td_partial a, td_partial b)
{
    const double x = a.first.real;
    const double y = b.first.real;
    const bool ahead = x < y || (x != x && y == y);
    const bool level = x == y || (x != x && y != y);

    return ahead || (level && a.second.integer < b.second.integer);
}

TD_SHARED td_partial td_merge_partials(td_fold_kind kind, td_partial a, td_partial b)
{
    switch (kind) {
    case TD_FOLD_MOMENTS:
        a.second.real += b.second.real;
        a.first.real += b.first.real;
        return a;
    case TD_FOLD_SUM:
        a.first.real += b.first.real;
        return a;
    case TD_FOLD_INTEGER_SUM:
        a.first.integer = (int64_t)((uint64_t)a.first.integer + (uint64_t)b.first.integer);
        return a;
    case TD_FOLD_EXTREME:
        return td_real_beats(b, a) ? b : a;
    case TD_FOLD_INTEGER_EXTREME:
        return b.first.integer < a.first.integer ||
                       (b.first.integer == a.first.integer && b.second.integer < a.second.integer)
                   ? b
                   : a;
    default:
        a.first = td_multiply_terms(kind == TD_FOLD_INTEGER_PRODUCT, a.first, b.first);
        return a;
    }
}

TD_SHARED td_term td_fold_result(const td_fold *fold, td_partial total)
{
    td_term result = total.first;

    switch (fold->op) {
    case TD_OP_mean:
        result.real /= fold->count;
        return result;
    case TD_OP_rms:
        result.real = sqrt(result.real / fold->count);
        return result;
    case TD_OP_var:
    case TD_OP_stddev:
        result.real = total.second.real - result.real * (result.real / fold->count);
        result.real = (result.real < 0 ? 0 : result.real) / fold->freedom;
        result.real = fold->op == TD_OP_var ? result.real : sqrt(result.real);
        return result;
    case TD_OP_max:
        return td_partial_of(fold->kind, fold, result, 0, result).first;
    case TD_OP_argmin:
    case TD_OP_argmax:
        return total.second;
    default:
        return result;
    }
}

#endif
