// Fits any product that our own kernels leave to cuBLASLt: converts and pads its operands, and
// finishes what no epilogue can.
#include "kernels/cuda/common/gemm.h"

#include "kernels/cuda/ops/matrix.h"
#include "kernels/cuda/ops/products/tiling.h"
#include "kernels/ops/shapes/rules.h"

// The fast tensor-core kernels need rows of a multiple of 16 bytes, and like whole cache lines.
#define ALIGNMENT 16
#define PADDED_ALIGNMENT 128

// With a side shorter than this, the copies that padding takes cost about what it saves.
#define LEAST_PADDED_SIDE 128

td_status td_cuda_stage_matrix(td_op_call *call, td_matrix *matrix, td_dtype dtype,
                               const td_shape *batch, int64_t rows, int64_t columns,
                               td_error *error)
{
    int64_t count = rows * columns;

    *matrix = (td_matrix){.dtype = dtype, .row_stride = columns, .column_stride = 1};
    for (int axis = batch->rank - 1; axis >= 0; axis--) {
        matrix->steps[axis] = batch->dims[axis] == 1 ? 0 : count;
        count *= batch->dims[axis];
    }
    return call->workspace(call, &matrix->data, count * td_dtype_size(dtype), error);
}

// The batch without the axes along which the matrix repeats.
static td_shape own_batch(const td_matrix *matrix, const td_shape *batch)
{
    td_shape own = *batch;

    for (int axis = 0; axis < own.rank; axis++) {
        own.dims[axis] = matrix->steps[axis] == 0 ? 1 : own.dims[axis];
    }
    return own;
}

td_status td_cuda_convert_matrix(td_op_call *call, td_matrix *matrix, td_dtype dtype,
                                 const td_shape *batch, int64_t rows, int64_t columns,
                                 td_error *error)
{
    if (matrix->dtype == dtype) {
        return TD_OK;
    }

    const bool transposed = td_is_transposed(matrix);
    td_matmul copy = {
        .batch = own_batch(matrix, batch),
        .rows = transposed ? columns : rows,
        .columns = transposed ? rows : columns,
        .dtype = dtype,
    };
    TD_TRY(
        td_cuda_stage_matrix(call, &copy.out, dtype, &copy.batch, copy.rows, copy.columns, error));
    td_cuda_finish_product(call->cuda, &copy, transposed ? td_transposed(*matrix) : *matrix);
    *matrix = transposed ? td_transposed(copy.out) : copy.out;
    return TD_OK;
}

typedef struct {
    int64_t rows;
    int64_t columns;
} extent;

static td_status pad_matrix(td_op_call *call, td_matrix *matrix, const td_shape *batch, extent from,
                            extent to, td_error *error)
{
    if (matrix->dtype == TD_DTYPE_NONE || (from.rows == to.rows && from.columns == to.columns)) {
        return TD_OK;
    }
    if (td_is_transposed(matrix)) {
        *matrix = td_transposed(*matrix);
        TD_TRY(pad_matrix(call, matrix, batch, (extent){from.columns, from.rows},
                          (extent){to.columns, to.rows}, error));
        *matrix = td_transposed(*matrix);
        return TD_OK;
    }

    const td_frame in = {matrix->data, from.rows, from.columns, matrix->row_stride};
    const td_shape own = own_batch(matrix, batch);
    TD_TRY(td_cuda_stage_matrix(call, matrix, matrix->dtype, &own, to.rows, to.columns, error));
    td_cuda_reframe(call->cuda, (td_frame){matrix->data, to.rows, to.columns, to.columns}, in,
                    td_batch_count(&own), matrix->dtype);
    return TD_OK;
}

static bool has_16_bits(td_dtype dtype)
{
    return td_dtype_size(dtype) == 2;
}

static bool is_aligned(const td_matmul *product, int64_t side)
{
    return side * td_dtype_size(product->dtype) % ALIGNMENT == 0;
}

static int64_t padded(const td_matmul *product, int64_t side)
{
    const int64_t unit = PADDED_ALIGNMENT / (int64_t)td_dtype_size(product->dtype);

    return is_aligned(product, side) ? side : TD_ROUND_UP(side, unit);
}

// Pads each side that some matrix's rows run along.
static td_status pad_operands(td_op_call *call, td_matmul *product, td_error *error)
{
    const td_matmul given = *product;
    const bool on_tensor_cores = has_16_bits(given.dtype) || (given.dtype == TD_F32 && given.tf32);

    if (!on_tensor_cores ||
        TD_MIN(TD_MIN(given.rows, given.columns), given.depth) < LEAST_PADDED_SIDE) {
        return TD_OK;
    }
    if (td_is_transposed(&given.a)) {
        product->rows = padded(&given, given.rows);
    }
    if (!td_is_transposed(&given.a) || td_is_transposed(&given.b)) {
        product->depth = padded(&given, given.depth);
    }
    product->columns = padded(&given, given.columns);
    TD_TRY(pad_matrix(call, &product->a, &given.batch, (extent){given.rows, given.depth},
                      (extent){product->rows, product->depth}, error));
    return pad_matrix(call, &product->b, &given.batch, (extent){given.depth, given.columns},
                      (extent){product->depth, product->columns}, error);
}

// Whether cuBLASLt can give the result in its own dtype, rounded once. Its GELU has an approximate
// tanh, which only a 16-bit result hides. ReLU may follow the rounding, and so is allowed here.
static bool rounds_in_epilogue(const td_matmul *product)
{
    const td_matrix *bias = &product->bias;
    const td_dtype out = product->out.dtype;
    const bool are_aligned = is_aligned(product, product->columns) &&
                             is_aligned(product, product->depth) &&
                             (!td_is_transposed(&product->a) || is_aligned(product, product->rows));

    // For other sides it may add the bias in a pass of its own, which in f32 rounds no more.
    const bool has_epilogue = product->dtype != TD_F64 && product->batch.rank == 0 &&
                              (are_aligned || product->dtype == TD_F32);

    if (out != product->dtype && out != td_compute_dtype(product->dtype)) {
        return false;
    }
    if (bias->dtype != TD_DTYPE_NONE && !(has_epilogue && bias->dtype == out &&
                                          bias->row_stride == 0 && bias->column_stride == 1)) {
        return false;
    }
    return !product->activates || product->activation == TD_RELU ||
           (product->activation == TD_GELU_TANH && has_epilogue && has_16_bits(out));
}

static td_status multiply_with_epilogue(td_op_call *call, const td_matmul *wanted,
                                        td_matmul *fitted, bool is_padded, td_error *error)
{
    const td_cuda_lane *lane = call->cuda;
    const td_matrix *out = &wanted->out;

    // cuBLASLt's ReLU is a maximum, which need not keep a NaN.
    const bool relu = wanted->activates && wanted->activation == TD_RELU;
    fitted->activates = wanted->activates && !relu;

    if (is_padded) {
        TD_TRY(pad_matrix(call, &fitted->bias, &wanted->batch, (extent){1, wanted->columns},
                          (extent){1, fitted->columns}, error));
        TD_TRY(td_cuda_stage_matrix(call, &fitted->out, out->dtype, &wanted->batch, fitted->rows,
                                    fitted->columns, error));
    }
    TD_TRY(td_gemm_multiply(lane->gemm, fitted, lane->stream, error));
    if (relu) {
        td_matmul rest = *wanted;

        rest.bias = (td_matrix){0};
        td_cuda_finish_product(lane, &rest, fitted->out);
    } else if (is_padded) {
        td_cuda_reframe(
            lane, (td_frame){out->data, wanted->rows, wanted->columns, wanted->columns},
            (td_frame){fitted->out.data, fitted->rows, fitted->columns, fitted->columns},
            td_batch_count(&wanted->batch), out->dtype);
    }
    return TD_OK;
}

static td_status multiply_then_finish(td_op_call *call, const td_matmul *wanted, td_matmul *fitted,
                                      bool is_padded, td_error *error)
{
    const td_dtype dtype = td_compute_dtype(wanted->dtype);

    fitted->bias = (td_matrix){0};
    fitted->activates = false;
    fitted->accumulates = false;
    if (is_padded || wanted->accumulates || wanted->out.dtype != dtype) {
        TD_TRY(td_cuda_stage_matrix(call, &fitted->out, dtype, &wanted->batch, fitted->rows,
                                    fitted->columns, error));
    }
    TD_TRY(td_gemm_multiply(call->cuda->gemm, fitted, call->cuda->stream, error));
    td_cuda_finish_product(call->cuda, wanted, fitted->out);
    return TD_OK;
}

td_status td_cuda_multiply(td_op_call *call, const td_matmul *product, td_error *error)
{
    td_matmul fitted = *product;

    if (!td_is_float(product->dtype) || product->depth == 0 || product->columns == 0 ||
        TD_MAX(product->rows, product->columns) > TD_MAX_MATRIX_SIDE) {
        td_cuda_finish_product(call->cuda, product, (td_matrix){0});
        return TD_OK;
    }
    TD_TRY(td_cuda_convert_matrix(call, &fitted.a, product->dtype, &product->batch, product->rows,
                                  product->depth, error));
    TD_TRY(td_cuda_convert_matrix(call, &fitted.b, product->dtype, &product->batch, product->depth,
                                  product->columns, error));

    if (td_cuda_multiply_own(call->cuda, &fitted, !rounds_in_epilogue(&fitted))) {
        return TD_OK;
    }
    TD_TRY(pad_operands(call, &fitted, error));

    const bool is_padded = fitted.rows != product->rows || fitted.columns != product->columns;
    if (rounds_in_epilogue(&fitted) && !(is_padded && product->accumulates)) {
        return multiply_with_epilogue(call, product, &fitted, is_padded, error);
    }
    return multiply_then_finish(call, product, &fitted, is_padded, error);
}

td_status td_gemm_on_cuda(td_op_call *call, td_error *error)
{
    const td_matmul product = td_matmul_of(call);

    return td_cuda_multiply(call, &product, error);
}
