// The shape rules of cholesky and the triangular solves.
#include "kernels/ops/shapes/triangular.h"

#include "kernels/ops/shapes/rules.h"

static td_status check_square(const td_tensor *tensor, const char *name, td_error *error)
{
    const td_shape *shape = &tensor->shape;

    if (tensor->dtype != TD_F32 && tensor->dtype != TD_F64) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected f64 or f32. Cast it", name,
                       td_dtype_name(tensor->dtype));
    }
    if (shape->rank < 2 || shape->dims[shape->rank - 2] != td_last_dim(tensor)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has shape %s, expected [..., n, n]", name,
                       td_shape_text(shape).text);
    }
    return TD_OK;
}

static td_shape batch_of(const td_tensor *tensor)
{
    td_shape batch = tensor->shape;

    batch.rank = TD_MAX(batch.rank - 2, 0);
    return batch;
}

// a: [..., n, n]; L: like a; info: [...].
td_status td_cholesky_shape(td_op_call *call, td_error *error)
{
    const td_tensor *a = &call->inputs[0];
    const td_shape batch = batch_of(a);

    TD_TRY(check_square(a, "a", error));
    td_set_output(call, 0, a->dtype, &a->shape);
    td_set_output(call, 1, TD_I32, &batch);
    return TD_OK;
}

// The two ops order their inputs as PyTorch's do.
static const td_tensor *triangle_of(const td_op_call *call)
{
    return &call->inputs[call->op == TD_OP_cholesky_solve];
}

static const td_tensor *right_side_of(const td_op_call *call)
{
    return &call->inputs[call->op != TD_OP_cholesky_solve];
}

// A vector is one column.
static int64_t columns_of(const td_tensor *b)
{
    return b->shape.rank == 1 ? 1 : td_last_dim(b);
}

// The triangle: [..., n, n]; b: [..., n, columns] or [n]; x: like b, over both batches.
td_status td_solve_shape(td_op_call *call, td_error *error)
{
    const char *name = call->op == TD_OP_cholesky_solve ? "L" : "a";
    const td_tensor *triangle = triangle_of(call);
    const td_tensor *b = right_side_of(call);
    const td_shape batches[] = {batch_of(triangle), batch_of(b)};
    td_shape shape;

    TD_TRY(check_square(triangle, name, error));
    TD_TRY(td_check_dtype(b, "b", triangle->dtype, error));

    const int64_t n = td_last_dim(triangle);
    if (b->shape.rank == 0 || b->shape.dims[batches[1].rank] != n) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "b has shape %s, expected [..., %lld, columns] or [%lld]",
                       td_shape_text(&b->shape).text, (long long)n, (long long)n);
    }
    if (columns_of(b) > TD_MAX_MATRIX_SIDE) {
        return td_fail(error, TD_UNSUPPORTED, "b has %s columns, and the most is %s. Split it",
                       td_count_text(columns_of(b)).text, td_count_text(TD_MAX_MATRIX_SIDE).text);
    }
    if (td_broadcast(&shape, &batches[0], &batches[1], error) != TD_OK) {
        return td_error_prefix(error, "the leading axes of %s and b", name);
    }
    for (int axis = batches[1].rank; axis < b->shape.rank; axis++) {
        shape.dims[shape.rank++] = b->shape.dims[axis];
    }
    td_set_output(call, 0, b->dtype, &shape);
    return TD_OK;
}

static td_matrix matrix_of(const td_tensor *tensor, const td_shape *own_batch, int batch_rank,
                           int64_t rows, int64_t columns)
{
    td_matrix matrix = {tensor->dtype, tensor->data, columns, 1, {0}};

    td_broadcast_strides(matrix.steps, batch_rank, own_batch, rows * columns);
    return matrix;
}

td_triangular_system td_triangular_system_of(const td_op_call *call)
{
    const td_tensor *triangle = triangle_of(call);
    const td_tensor *b = right_side_of(call);
    const td_shape batches[] = {batch_of(triangle), batch_of(b)};
    const int64_t n = td_last_dim(triangle);
    const int64_t columns = columns_of(b);
    td_shape batch = call->outputs[0].shape;

    batch.rank = TD_MAX(batches[0].rank, batches[1].rank);
    return (td_triangular_system){
        .out = matrix_of(&call->outputs[0], &batch, batch.rank, n, columns),
        .triangle = matrix_of(triangle, &batches[0], batch.rank, n, n),
        .b = matrix_of(b, &batches[1], batch.rank, n, columns),
        .batch = batch,
        .n = n,
        .columns = columns,
    };
}
