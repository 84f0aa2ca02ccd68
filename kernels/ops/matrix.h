// Matrix products and attention, as the ops and the transformer block describe them to a back end.
#ifndef TD_OPS_MATRIX_H
#define TD_OPS_MATRIX_H

#include <math.h>

#include "kernels/ops/op.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_MAX_BATCH_RANK (TD_MAX_RANK - 2)

// The longest side that a GPU's libraries take, with room left for padding.
#define TD_MAX_MATRIX_SIDE (INT32_MAX - 1023)

// A batch of matrices in a device's memory. Distances are in elements, and 0 repeats.
typedef struct {
    td_dtype dtype; // TD_DTYPE_NONE if it is absent
    void *data;
    int64_t row_stride;
    int64_t column_stride;
    int64_t steps[TD_MAX_BATCH_RANK]; // along each axis of the batch
} td_matrix;

// out = activation(a * b + bias), rounded once. An operand has a stride of 1, its matrices lie one
// after another, and `out` is dense.
typedef struct {
    td_matrix out;  // [rows, columns]
    td_matrix a;    // [rows, depth]
    td_matrix b;    // [depth, columns]
    td_matrix bias; // like out
    td_shape batch;
    int64_t rows;
    int64_t depth;
    int64_t columns;
    td_dtype dtype; // that holds both operands; the sums are in its td_compute_dtype
    bool activates;
    td_activation activation;
    bool accumulates; // adds to `out`, and then has no activation
    bool tf32;
} td_matmul;

// out = softmax(q * k^T * scale) * v. A query that sees no key gives zeros. Column strides are 1.
typedef struct {
    td_matrix out;  // [queries, value_size]
    td_matrix q;    // [queries, size]
    td_matrix k;    // [keys, size]
    td_matrix v;    // [keys, value_size]
    td_shape batch; // [sequences, heads of k and v, heads of q for each]
    int64_t queries;
    int64_t keys;
    int64_t size;
    int64_t value_size;
    double scale;
    bool causal;
} td_attention;

// These take a call that has passed its shape rule.
td_matmul td_matmul_of(const td_op_call *call);
td_attention td_attention_of(const td_op_call *call);

// Where every query sees every key, the heads of a group become the queries of one head, which
// reads its keys and values once.
td_attention td_with_groups_joined(td_attention attention);

// Elements from the first matrix of a batch to the one at `index`, in row-major order.
TD_SHARED int64_t td_batch_offset(const td_matrix *matrix, const td_shape *batch, int64_t index)
{
    int64_t offset = 0;

    for (int axis = batch->rank - 1; axis > 0; axis--) {
        offset += index % batch->dims[axis] * matrix->steps[axis];
        index /= batch->dims[axis];
    }
    return offset + index * matrix->steps[0];
}

static inline int64_t td_batch_count(const td_shape *batch)
{
    return td_count_between(batch, 0, batch->rank);
}

static inline td_matrix td_matrix_at(td_matrix matrix, int64_t offset)
{
    matrix.data = (char *)matrix.data + offset * (int64_t)td_dtype_size(matrix.dtype);
    return matrix;
}

static inline td_matrix td_transposed(td_matrix matrix)
{
    const int64_t row_stride = matrix.row_stride;

    matrix.row_stride = matrix.column_stride;
    matrix.column_stride = row_stride;
    return matrix;
}

static inline bool td_is_transposed(const td_matrix *matrix)
{
    return matrix->column_stride != 1;
}

// How many of the first keys a query sees. The last query lines up with the last key.
TD_SHARED int64_t td_keys_seen(const td_attention *attention, int64_t query)
{
    return attention->causal ? TD_MAX(attention->keys - attention->queries + query + 1, 0)
                             : attention->keys;
}

TD_SHARED double td_activate_f64(double x, td_activation activation)
{
    switch (activation) {
    case TD_GELU_TANH: // (1 + tanh(u)) / 2 = sigmoid(2u)
        return x / (1 + exp(-M_2_SQRTPI * M_SQRT2 * x * (1 + 0.044715 * x * x)));
    case TD_GELU:
        return x / 2 * erfc(-x * M_SQRT1_2);
    case TD_RELU:
        return x < 0 ? 0 : x;
    default:
        return x / (1 + exp(-x));
    }
}

#ifdef __cplusplus
}
#endif

#endif
