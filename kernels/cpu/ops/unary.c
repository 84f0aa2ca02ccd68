// The unary ops and cast, on the CPU.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vector_math.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

typedef struct {
    td_op_id op;
    td_dtype dtype;
    void *out;
    const void *in;
    int64_t count;
} unary_run;

#define LOOP(name, result)                                                                         \
    case TD_OP_##name:                                                                             \
        TD_SIMD for (int64_t i = 0; i < run.count; i++)                                            \
        {                                                                                          \
            const V x = ((const stored *)run.in)[i];                                               \
            ((stored *)run.out)[i] = (stored)(result);                                             \
        }                                                                                          \
        return;

#define LOOPS(stored_type, type, list)                                                             \
    do {                                                                                           \
        typedef stored_type stored;                                                                \
        typedef type V;                                                                            \
        switch (run.op) {                                                                          \
            list(LOOP);                                                                            \
        default:                                                                                   \
            break;                                                                                 \
        }                                                                                          \
    } while (0)

// These go before the shared formulas, which have no vector form. glibc's log2 is exact for powers
// of 2 as it is, and rounding to f32 makes this log10 exact for powers of 10.
#define DOUBLE_SHORTCUTS(X) X(log2, log2(x))
#define FLOAT_SHORTCUTS(X) DOUBLE_SHORTCUTS(X) X(log10, (M_LOG10E * log((double)x)))

// What 16-bit floats can do without being widened.
#define SIGN_CHANGES(X) X(abs, x & 0x7FFF) X(neg, x ^ 0x8000)

TD_INLINE void loops(const unary_run run)
{
    if (run.dtype == TD_F32) {
        LOOPS(float, float, FLOAT_SHORTCUTS);
        LOOPS(float, float, TD_REAL_UNARY);
    } else if (run.dtype == TD_F64) {
        LOOPS(double, double, DOUBLE_SHORTCUTS);
        LOOPS(double, double, TD_REAL_UNARY);
    } else if (td_is_float(run.dtype)) {
        LOOPS(uint16_t, uint16_t, SIGN_CHANGES);
    } else if (run.dtype == TD_BOOL) {
        const bool is_bool = true;

        LOOPS(uint8_t, int64_t, TD_INTEGER_UNARY);
    } else {
        const bool is_bool = false;

        if (run.dtype == TD_U8) {
            LOOPS(uint8_t, int64_t, TD_INTEGER_UNARY);
        } else if (run.dtype == TD_I32) {
            LOOPS(int32_t, int64_t, TD_INTEGER_UNARY);
        } else {
            LOOPS(int64_t, int64_t, TD_INTEGER_UNARY);
        }
    }
}

TD_VECTORIZE(compute, loops, unary_run)

static void unary_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *x = &call->inputs[0];
    const td_tensor *y = &call->outputs[0];
    const bool widens = td_is_float(y->dtype) && call->op != TD_OP_abs && call->op != TD_OP_neg;
    const td_dtype dtype = widens ? td_compute_dtype(y->dtype) : y->dtype;
    const int64_t longest = x->dtype == dtype ? to - from : TD_RUN;
    td_run buffer;

    (void)member;
    for (int64_t first = from, count; first < to; first += count) {
        unary_run run = {call->op, dtype, &buffer, &buffer, TD_WIDEST_VECTOR};

        count = TD_MIN(to - first, longest);
        if (count >= TD_WIDEST_VECTOR) {
            run.count = count -= count % TD_WIDEST_VECTOR;
            run.in = td_view_run(call->cpu, &buffer, dtype, x, first, count);
            run.out = td_place_run(&buffer, dtype, y, first);
        } else {
            memset(&buffer, 0, TD_WIDEST_VECTOR * sizeof(double));
            td_read_run_as(call->cpu, &buffer, dtype, x, first, count);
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
