// OpenBLAS reads its settings from the environment as it loads, so it is opened at run time, after
// they are set. That also spares a daemon on a GPU its threads and buffers.
#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

static __typeof__(cblas_sgemm) *sgemm;
static __typeof__(cblas_dgemm) *dgemm;
static __typeof__(cblas_strsm) *strsm;
static __typeof__(cblas_dtrsm) *dtrsm;
static const char *core_name;

// As Fortran passes them, with the length of the string last.
typedef void potrf_function(const char *triangle, const int *n, void *a, const int *stride,
                            int *info, size_t length);
static potrf_function *spotrf;
static potrf_function *dpotrf;

// A build that is older than the processor does not know it, and falls back to SSE.
static void choose_core(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
        setenv("OPENBLAS_CORETYPE", "SkylakeX", 0);
    } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        setenv("OPENBLAS_CORETYPE", "Haswell", 0);
    }
#endif
}

static void open_library(void)
{
    choose_core();
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);

    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return;
    }
    __typeof__(openblas_get_corename) *get_core_name = dlsym(library, "openblas_get_corename");
    __typeof__(openblas_get_parallel) *get_parallel = dlsym(library, "openblas_get_parallel");

    sgemm = dlsym(library, "cblas_sgemm");
    dgemm = dlsym(library, "cblas_dgemm");
    strsm = dlsym(library, "cblas_strsm");
    dtrsm = dlsym(library, "cblas_dtrsm");
    spotrf = dlsym(library, "spotrf_");
    dpotrf = dlsym(library, "dpotrf_");

    // A build without threads may also be without the locks that several callers need.
    if (sgemm && dgemm && strsm && dtrsm && spotrf && dpotrf && get_core_name && get_parallel &&
        get_parallel() != OPENBLAS_SEQUENTIAL) {
        core_name = get_core_name();
    }
}

const char *td_blas_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_library);
    return core_name;
}

void td_blas_accumulate(const td_blas_product *product)
{
    const td_blas_operand *a = &product->a;
    const td_blas_operand *b = &product->b;
    const CBLAS_TRANSPOSE a_form = a->transposed ? CblasTrans : CblasNoTrans;
    const CBLAS_TRANSPOSE b_form = b->transposed ? CblasTrans : CblasNoTrans;
    const float sign = product->subtracts ? -1 : 1;

    if (product->dtype == TD_F64) {
        dgemm(CblasRowMajor, a_form, b_form, product->rows, product->columns, product->depth, sign,
              a->data, a->stride, b->data, b->stride, 1, product->sums, product->stride);
    } else {
        sgemm(CblasRowMajor, a_form, b_form, product->rows, product->columns, product->depth, sign,
              a->data, a->stride, b->data, b->stride, 1, product->sums, product->stride);
    }
}

void td_blas_solve(const td_blas_system *system)
{
    const td_matrix *a = &system->triangle;
    const td_matrix *b = &system->b;
    const CBLAS_SIDE side = system->on_right ? CblasRight : CblasLeft;
    const CBLAS_UPLO half = system->upper ? CblasUpper : CblasLower;
    const CBLAS_TRANSPOSE form = system->transposed ? CblasTrans : CblasNoTrans;

    if (b->dtype == TD_F64) {
        dtrsm(CblasRowMajor, side, half, form, CblasNonUnit, system->rows, system->columns, 1,
              a->data, (int)a->row_stride, b->data, (int)b->row_stride);
    } else {
        strsm(CblasRowMajor, side, half, form, CblasNonUnit, system->rows, system->columns, 1,
              a->data, (int)a->row_stride, b->data, (int)b->row_stride);
    }
}

// LAPACK stores by columns, so our lower triangle is its upper.
int td_blas_factor(const td_matrix *lower, int n)
{
    const int stride = (int)lower->row_stride;
    int info = 0;

    (lower->dtype == TD_F64 ? dpotrf : spotrf)("U", &n, lower->data, &stride, &info, 1);
    return info;
}
