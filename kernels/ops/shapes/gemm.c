// The shape rule of gemm, which is NumPy's matmul with a bias and an activation.
#include "kernels/ops/matrix.h"
#include "kernels/ops/shapes/rules.h"

enum {
    A,
    B,
    BIAS
};

// An operand as a batch of matrices, after any transposition.
typedef struct {
    td_shape batch;
    int64_t rows;
    int64_t columns;
    bool is_vector;
    bool transposed;
} operand;

// A vector is one row as `a`, and one column as `b`.
static operand operand_of(const td_op_call *call, int input)
{
    const td_shape *shape = &call->inputs[input].shape;
    operand result = {.batch = *shape, .is_vector = shape->rank == 1};

    result.batch.rank = TD_MAX(shape->rank - 2, 0);
    result.transposed = result.is_vector ? input == B
                        : input == A     ? call->attributes.trans_a
                                         : call->attributes.trans_b;

    const int64_t outer = result.is_vector ? 1 : shape->dims[shape->rank - 2];
    const int64_t inner = shape->dims[shape->rank - 1];
    result.rows = result.transposed ? inner : outer;
    result.columns = result.transposed ? outer : inner;
    return result;
}

// A bias changes the type only of a product of integers.
static td_dtype result_dtype(const td_op_call *call)
{
    const td_dtype of_operands = td_result_dtype(call->inputs, 2);
    const td_dtype dtype =
        td_is_float(of_operands) ? of_operands : td_result_dtype(call->inputs, 3);

    return TD_HAS_ATTRIBUTE(&call->attributes, activation) ? td_real_dtype(dtype) : dtype;
}

static td_status choose_dtype(td_dtype *dtype, const td_op_call *call, td_error *error)
{
    const td_dtype natural = result_dtype(call);

    *dtype = TD_HAS_ATTRIBUTE(&call->attributes, out_dtype) ? call->attributes.out_dtype : natural;
    if (call->inputs[A].dtype == TD_BOOL && call->inputs[B].dtype == TD_BOOL) {
        return td_fail(error, TD_INVALID_ARGUMENT, "a and b are both bool. Cast one to a number");
    }
    if (*dtype == TD_BOOL || (td_is_float(natural) && !td_is_float(*dtype))) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "out_dtype %s cannot hold a product in %s. Cast the result instead",
                       td_dtype_name(*dtype), td_dtype_name(natural));
    }
    return TD_OK;
}

td_status td_gemm_shape(td_op_call *call, td_error *error)
{
    const td_tensor *inputs = call->inputs;

    TD_TRY(td_check_rank(&inputs[A], "a", 1, TD_MAX_RANK, error));
    TD_TRY(td_check_rank(&inputs[B], "b", 1, TD_MAX_RANK, error));

    const operand a = operand_of(call, A);
    const operand b = operand_of(call, B);
    if (a.columns != b.rows) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "a has shape %s and b has shape %s, so the inner sizes %lld and %lld differ",
                       td_shape_text(&inputs[A].shape).text, td_shape_text(&inputs[B].shape).text,
                       (long long)a.columns, (long long)b.rows);
    }
    if (a.columns > TD_MAX_MATRIX_SIDE) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the inner size is %s, and the most is %s. Use mulsum, or split it",
                       td_count_text(a.columns).text, td_count_text(TD_MAX_MATRIX_SIDE).text);
    }

    td_shape shape;
    if (td_broadcast(&shape, &a.batch, &b.batch, error) != TD_OK) {
        return td_error_prefix(error, "the leading axes of a and b");
    }
    if (!a.is_vector) {
        shape.dims[shape.rank++] = a.rows;
    }
    if (!b.is_vector) {
        shape.dims[shape.rank++] = b.columns;
    }
    if (td_is_present(&inputs[BIAS]) && !td_broadcasts_to(&inputs[BIAS].shape, &shape)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "bias has shape %s, which does not broadcast to the result's %s",
                       td_shape_text(&inputs[BIAS].shape).text, td_shape_text(&shape).text);
    }

    td_dtype dtype;
    TD_TRY(choose_dtype(&dtype, call, error));
    td_set_output(call, 0, dtype, &shape);
    return TD_OK;
}

static td_matrix operand_matrix(const td_tensor *tensor, const operand *view, int batch_rank)
{
    td_matrix matrix = {tensor->dtype, tensor->data, td_last_dim(tensor), 1, {0}};

    td_broadcast_strides(matrix.steps, batch_rank, &view->batch, view->rows * view->columns);
    return view->transposed ? td_transposed(matrix) : matrix;
}

// The result, or what broadcasts to it. It lacks the axis that a vector operand would give.
static td_matrix result_matrix(const td_tensor *tensor, const operand *a, const operand *b,
                               int batch_rank)
{
    td_matrix matrix = {.dtype = tensor->dtype, .data = tensor->data};
    int64_t strides[TD_MAX_RANK] = {0};
    int axis = batch_rank + !a->is_vector + !b->is_vector;

    if (td_is_present(tensor)) {
        td_broadcast_strides(strides, axis, &tensor->shape, 1);
        matrix.column_stride = b->is_vector ? 0 : strides[--axis];
        matrix.row_stride = a->is_vector ? 0 : strides[--axis];
        memcpy(matrix.steps, strides, batch_rank * sizeof strides[0]);
    }
    return matrix;
}

// Where every matrix of `a` meets the same `b` and bias, they are one tall matrix.
static void stack_rows(td_matmul *product, const operand *a)
{
    for (int axis = 0; axis < product->batch.rank; axis++) {
        if (product->b.steps[axis] != 0 || product->bias.steps[axis] != 0) {
            return;
        }
    }
    if (!a->transposed && product->bias.row_stride == 0) {
        product->rows *= td_batch_count(&product->batch);
        product->batch.rank = 0;
    }
}

td_matmul td_matmul_of(const td_op_call *call)
{
    const td_tensor *inputs = call->inputs;
    const operand a = operand_of(call, A);
    const operand b = operand_of(call, B);
    const int batch_rank = TD_MAX(a.batch.rank, b.batch.rank);
    const td_dtype dtype = result_dtype(call);
    const bool has_integers = !td_is_float(inputs[A].dtype) || !td_is_float(inputs[B].dtype);
    td_matmul product = {
        .out = result_matrix(&call->outputs[0], &a, &b, batch_rank),
        .a = operand_matrix(&inputs[A], &a, batch_rank),
        .b = operand_matrix(&inputs[B], &b, batch_rank),
        .bias = result_matrix(&inputs[BIAS], &a, &b, batch_rank),
        .batch = call->outputs[0].shape,
        .rows = a.rows,
        .depth = a.columns,
        .columns = b.columns,
        .dtype = has_integers ? td_compute_dtype(dtype) : dtype,
        .activates = TD_HAS_ATTRIBUTE(&call->attributes, activation),
        .activation = call->attributes.activation,
        .tf32 = call->attributes.tf32,
    };

    product.batch.rank = batch_rank;
    product.out.row_stride = product.columns;
    product.out.column_stride = 1;
    stack_rows(&product, &a);
    return product;
}
