// Result types, checks and views that every family's shape rule may use.
#include "kernels/ops/shapes/rules.h"

// Bool, integer and float are kinds 1, 2 and 3.
static int kind_of(td_dtype dtype)
{
    return dtype == TD_DTYPE_NONE ? 0 : dtype == TD_BOOL ? 1 : td_is_float(dtype) ? 3 : 2;
}

td_dtype td_promote(td_dtype a, td_dtype b)
{
    if (kind_of(a) != kind_of(b)) {
        return kind_of(a) > kind_of(b) ? a : b;
    }
    if (a != b && td_dtype_size(a) == td_dtype_size(b)) {
        return TD_F32;
    }
    return td_dtype_size(a) > td_dtype_size(b) ? a : b;
}

td_dtype td_result_dtype(const td_tensor *inputs, int count)
{
    td_dtype of_tensors = TD_DTYPE_NONE;
    td_dtype of_scalars = TD_DTYPE_NONE;
    td_dtype of_numbers = TD_DTYPE_NONE;

    for (int i = 0; i < count; i++) {
        const td_dtype dtype = inputs[i].dtype;

        if (inputs[i].is_number) {
            of_numbers = td_promote(of_numbers, dtype == TD_F64 ? TD_F32 : dtype);
        } else if (inputs[i].shape.rank == 0) {
            of_scalars = td_promote(of_scalars, dtype);
        } else {
            of_tensors = td_promote(of_tensors, dtype);
        }
    }
    of_scalars = kind_of(of_numbers) > kind_of(of_scalars) ? of_numbers : of_scalars;
    return kind_of(of_scalars) > kind_of(of_tensors) ? of_scalars : of_tensors;
}

td_dtype td_real_dtype(td_dtype dtype)
{
    return td_is_float(dtype) ? dtype : TD_F32;
}

td_dtype td_total_dtype(td_dtype dtype)
{
    return td_is_float(dtype) ? dtype : TD_I64;
}

td_dtype td_compute_dtype(td_dtype dtype)
{
    return dtype == TD_F64 ? TD_F64 : td_is_float(dtype) ? TD_F32 : TD_I64;
}

td_status td_check_float(const td_tensor *tensor, const char *name, td_error *error)
{
    if (td_is_present(tensor) && !td_is_float(tensor->dtype)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected f64, f32, f16 or bf16", name,
                       td_dtype_name(tensor->dtype));
    }
    return TD_OK;
}

td_status td_check_dtype(const td_tensor *tensor, const char *name, td_dtype dtype, td_error *error)
{
    if (td_is_present(tensor) && tensor->dtype != dtype) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", name,
                       td_dtype_name(tensor->dtype), td_dtype_name(dtype));
    }
    return TD_OK;
}

td_status td_check_rank(const td_tensor *tensor, const char *name, int least, int most,
                        td_error *error)
{
    const int rank = tensor->shape.rank;

    if (td_is_present(tensor) && (rank < least || rank > most)) {
        const char *bound = least == most ? "" : rank < least ? "at least " : "at most ";

        return td_fail(error, TD_INVALID_ARGUMENT, "%s has shape %s, expected rank %s%d", name,
                       td_shape_text(&tensor->shape).text, bound, rank < least ? least : most);
    }
    return TD_OK;
}

td_status td_check_has_shape(const td_tensor *tensor, const char *name, const td_shape *shape,
                             td_error *error)
{
    if (td_is_present(tensor) && !td_same_shape(&tensor->shape, shape)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has shape %s, expected %s", name,
                       td_shape_text(&tensor->shape).text, td_shape_text(shape).text);
    }
    return TD_OK;
}

td_status td_check_vector(const td_tensor *tensor, const char *name, int64_t length,
                          td_error *error)
{
    TD_TRY(td_check_has_shape(tensor, name, &(td_shape){1, {length}}, error));
    return td_check_float(tensor, name, error);
}

td_status td_check_axis(int64_t *axis, const td_shape *shape, td_error *error)
{
    const int rank = TD_MAX(shape->rank, 1);

    if (*axis < -rank || *axis >= rank) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "axis %lld is out of range for shape %s, expected %d to %d",
                       (long long)*axis, td_shape_text(shape).text, -rank, rank - 1);
    }
    *axis += *axis < 0 ? rank : 0;
    return TD_OK;
}

td_status td_fail_index(td_error *error, int64_t index, int64_t size)
{
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "index %lld is out of range for an axis of size %lld", (long long)index,
                   (long long)size);
}

td_status td_fail_step(td_error *error, int64_t step)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "step is %lld, expected at least 1",
                   (long long)step);
}

// The size of the axis that is `back` places before the last, where missing ones are 1.
static int64_t dim_from_end(const td_shape *shape, int back)
{
    return back < shape->rank ? shape->dims[shape->rank - 1 - back] : 1;
}

td_status td_broadcast(td_shape *result, const td_shape *a, const td_shape *b, td_error *error)
{
    td_shape both = {.rank = TD_MAX(a->rank, b->rank)};

    for (int back = 0; back < both.rank; back++) {
        const int64_t of_a = dim_from_end(a, back);
        const int64_t of_b = dim_from_end(b, back);

        if (of_a != of_b && of_a != 1 && of_b != 1) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "shapes %s and %s do not broadcast: sizes %lld and %lld differ, and "
                           "neither is 1",
                           td_shape_text(a).text, td_shape_text(b).text, (long long)of_a,
                           (long long)of_b);
        }
        both.dims[both.rank - 1 - back] = of_a == 1 ? of_b : of_a;
    }
    *result = both;
    return TD_OK;
}

bool td_broadcasts_to(const td_shape *from, const td_shape *to)
{
    for (int back = 0; back < from->rank; back++) {
        if (dim_from_end(from, back) != 1 && dim_from_end(from, back) != dim_from_end(to, back)) {
            return false;
        }
    }
    return from->rank <= to->rank;
}

void td_broadcast_strides(int64_t *strides, int rank, const td_shape *shape, int64_t unit)
{
    for (int axis = rank - 1, own = shape->rank - 1; axis >= 0; axis--, own--) {
        const int64_t size = own >= 0 ? shape->dims[own] : 1;

        strides[axis] = size == 1 ? 0 : unit;
        unit *= size;
    }
}

void td_set_output(td_op_call *call, int index, td_dtype dtype, const td_shape *shape)
{
    call->outputs[index] = (td_tensor){.dtype = dtype, .shape = *shape};
}

td_axis_view td_view_axis(const td_shape *shape, int64_t axis)
{
    return (td_axis_view){
        .outer = td_count_between(shape, 0, (int)axis),
        .size = shape->rank > 0 ? shape->dims[axis] : 1,
        .inner = td_count_between(shape, (int)axis + 1, shape->rank),
    };
}

td_walk td_plan_walk(const td_shape *shape, const td_tensor *inputs, int count)
{
    td_walk walk = {.dims = {1}};
    int64_t spans[TD_MAX_WALKED] = {1, 1, 1};

    for (int back = 0; back < shape->rank; back++) {
        const int64_t dim = dim_from_end(shape, back);
        bool merges = walk.rank > 0;

        if (dim == 1) {
            continue;
        }
        for (int i = 0; i < TD_MIN(count, TD_MAX_WALKED); i++) {
            const bool repeats = dim_from_end(&inputs[i].shape, back) == 1;

            merges = merges && repeats == (walk.strides[i][walk.rank - 1] == 0);
            walk.strides[i][walk.rank] = repeats ? 0 : spans[i];
            spans[i] *= repeats ? 1 : dim;
        }
        if (merges) {
            walk.dims[walk.rank - 1] *= dim;
        } else {
            walk.dims[walk.rank++] = dim;
        }
    }
    walk.rank = TD_MAX(walk.rank, 1);
    return walk;
}
