// cuBLASLt is opened at run time, so that tensord also starts on a machine that lacks it.
#include "kernels/cuda/common/gemm.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include "proto/core/alloc.h"

#define TEXT(value) #value
#define LIBRARY_FOR(major) "libcublasLt.so." TEXT(major)
#define LIBRARY LIBRARY_FOR(CUBLAS_VER_MAJOR)

// What NVIDIA recommends for Hopper.
#define WORKSPACE_BYTES ((size_t)32 << 20)

// Some kernels put the batch on an axis of their grid that ends at 65,535.
#define MAX_BATCH 32768

// The forms that initialize a caller's struct leave nothing to destroy.
#define FUNCTIONS(X)                                                                               \
    X(Create)                                                                                      \
    X(Destroy)                                                                                     \
    X(GetStatusString)                                                                             \
    X(Matmul)                                                                                      \
    X(MatmulAlgoGetHeuristic)                                                                      \
    X(MatmulDescInit_internal)                                                                     \
    X(MatmulDescSetAttribute)                                                                      \
    X(MatmulPreferenceInit_internal)                                                               \
    X(MatmulPreferenceSetAttribute)                                                                \
    X(MatrixLayoutInit_internal)                                                                   \
    X(MatrixLayoutSetAttribute)

struct td_gemm {
#define DECLARE(name) __typeof__(cublasLt##name) *(name);
    FUNCTIONS(DECLARE)
    cublasLtHandle_t handle;
    void *workspace;
};

#define LT_TRY(gemm, function, ...)                                                                \
    do {                                                                                           \
        const cublasStatus_t tried = (gemm)->function(__VA_ARGS__);                                \
        if (tried != CUBLAS_STATUS_SUCCESS) {                                                      \
            return td_fail(error, TD_DEVICE_ERROR, "cublasLt" #function ": %s",                    \
                           (gemm)->GetStatusString(tried));                                        \
        }                                                                                          \
    } while (0)

#define LT_SET(gemm, kind, target, attribute, type, value)                                         \
    LT_TRY(gemm, kind##SetAttribute, target, attribute, &(type){value}, sizeof(type))

static td_status start(td_gemm *gemm, td_error *error)
{
    void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL);

    library = library ? library : dlopen("/usr/local/cuda/lib64/" LIBRARY, RTLD_LAZY | RTLD_LOCAL);
    if (!library) {
        return td_fail(error, TD_UNSUPPORTED,
                       "cannot load " LIBRARY ". Install cuBLAS, or add its folder to "
                       "LD_LIBRARY_PATH");
    }
#define FIND(name)                                                                                 \
    gemm->name = dlsym(library, "cublasLt" #name);                                                 \
    if (!gemm->name) {                                                                             \
        return td_fail(error, TD_UNSUPPORTED, LIBRARY " has no cublasLt" #name);                   \
    }
    FUNCTIONS(FIND)
    LT_TRY(gemm, Create, &gemm->handle);
    TD_CUDA_TRY(cudaMalloc(&gemm->workspace, WORKSPACE_BYTES));
    return TD_OK;
}

td_status td_gemm_open(td_gemm **opened, td_error *error)
{
    td_gemm *gemm = TD_NEW(td_gemm, 1);

    if (!gemm) {
        return td_fail_memory(error);
    }
    if (start(gemm, error) != TD_OK) {
        td_gemm_close(gemm);
        return error->status;
    }
    *opened = gemm;
    return TD_OK;
}

void td_gemm_close(td_gemm *gemm)
{
    if (gemm->handle) {
        gemm->Destroy(gemm->handle);
    }
    cudaFree(gemm->workspace);
    td_free(gemm);
}

static cudaDataType data_type(td_dtype dtype)
{
    return dtype == TD_F16    ? CUDA_R_16F
           : dtype == TD_BF16 ? CUDA_R_16BF
           : dtype == TD_F64  ? CUDA_R_64F
                              : CUDA_R_32F;
}

// cuBLASLt is column-major, so it is asked for out^T = b^T * a^T.
static td_status describe_product(td_gemm *gemm, cublasLtMatmulDesc_t description,
                                  const td_matmul *product, td_error *error)
{
    const bool wide = product->dtype == TD_F64;
    const cublasComputeType_t arithmetic = wide ? CUBLAS_COMPUTE_64F
                                           : product->tf32 && product->dtype == TD_F32
                                               ? CUBLAS_COMPUTE_32F_FAST_TF32
                                               : CUBLAS_COMPUTE_32F;

    LT_TRY(gemm, MatmulDescInit_internal, description, sizeof *description, arithmetic,
           wide ? CUDA_R_64F : CUDA_R_32F);
    LT_SET(gemm, MatmulDesc, description, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
           td_is_transposed(&product->b) ? CUBLAS_OP_T : CUBLAS_OP_N);
    LT_SET(gemm, MatmulDesc, description, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
           td_is_transposed(&product->a) ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (product->bias.dtype != TD_DTYPE_NONE) {
        LT_SET(gemm, MatmulDesc, description, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
               product->activates ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
        LT_SET(gemm, MatmulDesc, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *,
               product->bias.data);
    } else if (product->activates) {
        LT_SET(gemm, MatmulDesc, description, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
               CUBLASLT_EPILOGUE_GELU);
    }
    return TD_OK;
}

static td_status describe_matrix(td_gemm *gemm, cublasLtMatrixLayout_t layout,
                                 const td_matrix *matrix, int64_t rows, int64_t columns,
                                 int64_t count, td_error *error)
{
    const bool transposed = td_is_transposed(matrix);
    const int64_t length = transposed ? rows : columns;
    const int64_t stride = transposed ? matrix->column_stride : matrix->row_stride;

    LT_TRY(gemm, MatrixLayoutInit_internal, layout, sizeof *layout, data_type(matrix->dtype),
           length, transposed ? columns : rows, TD_MAX(stride, length));
    if (count > 1) {
        LT_SET(gemm, MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
               (int32_t)count);
        LT_SET(gemm, MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
               matrix->steps[0]);
    }
    return TD_OK;
}

// It stops at what every tensor has, so that a kernel's choice, and with it the result, does not
// depend on where the tensors lie.
static uint32_t alignment_of(const td_matrix *matrix)
{
    const uintptr_t bits =
        (uintptr_t)matrix->data | matrix->steps[0] * td_dtype_size(matrix->dtype) | 16;

    return (uint32_t)(bits & -bits);
}

static td_status describe_limits(td_gemm *gemm, cublasLtMatmulPreference_t limits,
                                 const td_matmul *product, td_error *error)
{
    LT_TRY(gemm, MatmulPreferenceInit_internal, limits, sizeof *limits);
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
           WORKSPACE_BYTES);
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
           CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
           alignment_of(&product->b));
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
           alignment_of(&product->a));
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
           alignment_of(&product->out));
    LT_SET(gemm, MatmulPreference, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
           alignment_of(&product->out));
    return TD_OK;
}

// One launch, for `count` products that lie steps[0] apart. cuBLASLt caches its own choices.
static td_status multiply_run(td_gemm *gemm, const td_matmul *product, int sign, int64_t count,
                              cudaStream_t stream, td_error *error)
{
    const float narrow_factors[] = {(float)sign, product->accumulates};
    const double wide_factors[] = {sign, product->accumulates};
    const bool wide = product->dtype == TD_F64;
    const void *of_product = wide ? (const void *)&wide_factors[0] : &narrow_factors[0];
    const void *of_out = wide ? (const void *)&wide_factors[1] : &narrow_factors[1];
    cublasLtMatmulDescOpaque_t description;
    cublasLtMatrixLayoutOpaque_t a;
    cublasLtMatrixLayoutOpaque_t b;
    cublasLtMatrixLayoutOpaque_t out;
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatmulHeuristicResult_t choice;
    int found = 0;

    TD_TRY(describe_product(gemm, &description, product, error));
    TD_TRY(describe_matrix(gemm, &a, &product->a, product->rows, product->depth, count, error));
    TD_TRY(describe_matrix(gemm, &b, &product->b, product->depth, product->columns, count, error));
    TD_TRY(
        describe_matrix(gemm, &out, &product->out, product->rows, product->columns, count, error));
    TD_TRY(describe_limits(gemm, &limits, product, error));

    const cublasStatus_t status = gemm->MatmulAlgoGetHeuristic(
        gemm->handle, &description, &b, &a, &out, &out, &limits, 1, &choice, &found);
    if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
        return td_fail(
            error, TD_UNSUPPORTED, "cuBLASLt has no kernel for %lld x %lld x %lld in %s (%s)",
            (long long)product->rows, (long long)product->depth, (long long)product->columns,
            td_dtype_name(product->dtype), gemm->GetStatusString(status));
    }
    LT_TRY(gemm, Matmul, gemm->handle, &description, of_product, product->b.data, &b,
           product->a.data, &a, of_out, product->out.data, &out, product->out.data, &out,
           &choice.algo, gemm->workspace, WORKSPACE_BYTES, stream);
    return TD_OK;
}

// Joins neighbouring axes along which all three matrices step evenly, and returns the longest.
static int join_axes(td_matmul *product)
{
    td_matrix *matrices[] = {&product->out, &product->a, &product->b};
    int64_t *dims = product->batch.dims;
    int inner = product->batch.rank - 1;
    int longest = inner;

    for (int axis = inner - 1; axis >= 0; axis--) {
        bool joins = true;

        for (size_t i = 0; i < TD_COUNT(matrices); i++) {
            joins &= matrices[i]->steps[axis] == matrices[i]->steps[inner] * dims[inner];
        }
        if (dims[axis] == 1 || (joins && dims[inner] > 1)) {
            dims[inner] *= dims[axis];
            dims[axis] = 1;
        } else {
            inner = axis;
        }
        longest = dims[inner] > dims[longest] ? inner : longest;
    }
    return longest;
}

// The matrices of one launch: those along `axis`, from `first` on, at `index` of the other axes.
static td_matrix run_of(const td_matrix *matrix, const td_shape *others, int64_t index, int axis,
                        int64_t first)
{
    td_matrix run =
        td_matrix_at(*matrix, td_batch_offset(matrix, others, index) + first * matrix->steps[axis]);

    run.steps[0] = matrix->steps[axis];
    return run;
}

static td_status multiply(td_gemm *gemm, const td_matmul *product, int sign, cudaStream_t stream,
                          td_error *error)
{
    if (product->batch.rank == 0) {
        return multiply_run(gemm, product, sign, 1, stream, error);
    }

    td_matmul joined = *product;
    const int axis = join_axes(&joined);
    const int64_t length = joined.batch.dims[axis];

    joined.batch.dims[axis] = 1;
    for (int64_t index = 0; index < td_batch_count(&joined.batch); index++) {
        for (int64_t first = 0; first < length; first += MAX_BATCH) {
            td_matmul run = joined;

            run.out = run_of(&joined.out, &joined.batch, index, axis, first);
            run.a = run_of(&joined.a, &joined.batch, index, axis, first);
            run.b = run_of(&joined.b, &joined.batch, index, axis, first);
            TD_TRY(
                multiply_run(gemm, &run, sign, TD_MIN(length - first, MAX_BATCH), stream, error));
        }
    }
    return TD_OK;
}

td_status td_gemm_multiply(td_gemm *gemm, const td_matmul *product, cudaStream_t stream,
                           td_error *error)
{
    return multiply(gemm, product, 1, stream, error);
}

td_status td_gemm_subtract(td_gemm *gemm, td_matmul product, cudaStream_t stream, td_error *error)
{
    product.accumulates = true;
    return multiply(gemm, &product, -1, stream, error);
}

td_status td_gemm_run(td_gemm *gemm, const td_gemm_call *call, cudaStream_t stream, td_error *error)
{
    const td_weight *matrix = &call->matrix;
    const td_matmul product = {
        .out = {call->out_dtype, call->out, matrix->rows, 1, {0}},
        .a = {call->dtype, (void *)call->x, matrix->columns, 1, {0}},
        .b = {call->dtype, matrix->data, 1, matrix->columns, {0}},
        .bias = {call->bias ? call->out_dtype : TD_DTYPE_NONE, (void *)call->bias, 0, 1, {0}},
        .rows = call->rows,
        .depth = matrix->columns,
        .columns = matrix->rows,
        .dtype = call->dtype,
        .activates = call->gelu_tanh,
        .activation = TD_GELU_TANH,
        .accumulates = call->accumulate,
    };

    return td_gemm_multiply(gemm, &product, stream, error);
}
