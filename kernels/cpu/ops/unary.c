// The unary ops and cast, on the CPU.
#include <math.h>

// glibc has vector forms of these, and declares them only under -ffast-math. That of log10 is left
// out, as it is not exact for powers of 10.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#define HAS_VECTOR_FORM(name)                                                                      \
    __attribute__((simd("notinbranch"))) float name##f(float);                                     \
    __attribute__((simd("notinbranch"))) double name(double)
HAS_VECTOR_FORM(exp);
HAS_VECTOR_FORM(log);
HAS_VECTOR_FORM(expm1);
HAS_VECTOR_FORM(log1p);
HAS_VECTOR_FORM(log2);
HAS_VECTOR_FORM(sin);
HAS_VECTOR_FORM(cos);
HAS_VECTOR_FORM(tanh);
HAS_VECTOR_FORM(erf);
#endif

#include <tgmath.h>

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

// A function's scalar form may differ from its vector form in the last bit. Runs are padded to
// this, so that an element's result does not depend on its place.
#define WIDEST_VECTOR 16

typedef struct {
    td_op_id op;
    td_dtype dtype;
    void *out;
    const void *in;
    int64_t count;
    bool is_bool;
} unary_run;

#define LOOP(name, result)                                                                         \
    case TD_OP_##name:                                                                             \
        TD_SIMD for (int64_t i = 0; i < run.count; i++)                                            \
        {                                                                                          \
            const V x = ((const V *)run.in)[i];                                                    \
            ((V *)run.out)[i] = (V)(result);                                                       \
        }                                                                                          \
        break;

#define LOOPS(type, list)                                                                          \
    do {                                                                                           \
        typedef type V;                                                                            \
        switch (run.op) {                                                                          \
            list(LOOP);                                                                            \
        default:                                                                                   \
            break;                                                                                 \
        }                                                                                          \
    } while (0)

TD_INLINE void loops(const unary_run run)
{
    if (run.dtype == TD_F32) {
        LOOPS(float, TD_REAL_UNARY);
    } else if (run.dtype == TD_F64) {
        LOOPS(double, TD_REAL_UNARY);
    } else {
        const bool is_bool = run.is_bool;

        LOOPS(int64_t, TD_INTEGER_UNARY);
    }
}

TD_VECTORIZE(compute, loops, unary_run)

static void unary_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const td_dtype dtype = td_compute_dtype(y->dtype);
    td_run buffer;

    (void)member;
    for (int64_t first = from; first < to; first += TD_RUN) {
        const int64_t count = TD_MIN(to - first, TD_RUN);
        unary_run run = {
            call->op,           dtype, &buffer, &buffer, TD_ROUND_UP(count, WIDEST_VECTOR),
            y->dtype == TD_BOOL};

        if (run.count == count) {
            run.in = td_view_run(call->cpu, &buffer, dtype, &call->inputs[0], first, count);
            run.out = y->dtype == dtype ? td_element_at(y, first) : &buffer;
        } else {
            memset(&buffer, 0, (size_t)run.count * td_dtype_size(dtype));
            td_read_run_as(call->cpu, &buffer, dtype, &call->inputs[0], first, count);
        }
        compute(call->cpu, run);
        td_write_run_as(call->cpu, y, first, run.out, dtype, count);
    }
}

td_status td_unary_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), TD_GRAIN, unary_range, call);
    return TD_OK;
}

static void cast_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];

    (void)member;
    td_read_run_as(call->cpu, td_element_at(y, from), y->dtype, &call->inputs[0], from, to - from);
}

td_status td_cast_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), 4 * TD_GRAIN, cast_range, call);
    return TD_OK;
}
