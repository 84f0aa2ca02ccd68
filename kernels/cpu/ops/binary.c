// The broadcasting ops, on the CPU.
#include "kernels/cpu/ops/broadcast.h"
#include "kernels/cpu/ops/copies.h"
#include "kernels/cpu/ops/vector_math.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

typedef struct {
    td_op_id op;
    td_dtype dtype;
    void *out; // in `dtype`, or bool for a comparison
    const void *a;
    const void *b;
    int64_t count;
    bool has_one_b; // every b is the same
    int single;     // 0 or 1, if a or b is one element that stands for all. Otherwise -1
} binary_run;

// Bools are stored as signed bytes here, which tells them from u8. Any but 0 counts as 1.
#define AS_VALUE(x) _Generic((stored)0, int8_t : (x) != 0, default : (x))

#define EACH(type, result)                                                                         \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        const V a = AS_VALUE(((const stored *)run.a)[i]);                                          \
        const V b __attribute__((unused)) = AS_VALUE(((const stored *)run.b)[i]);                  \
        ((type *)run.out)[i] = (type)AS_VALUE(result);                                             \
    }                                                                                              \
    return

#define LOOP(name, result)                                                                         \
    case TD_OP_##name:                                                                             \
        EACH(stored, result);

#define COMPARING_LOOP(name, result)                                                               \
    case TD_OP_##name:                                                                             \
        EACH(uint8_t, result);

#define LOOPS(stored_type, type, list)                                                             \
    do {                                                                                           \
        typedef stored_type stored;                                                                \
        typedef type V;                                                                            \
        switch (run.op) {                                                                          \
            list(LOOP);                                                                            \
            TD_COMPARISONS(COMPARING_LOOP);                                                        \
        default:                                                                                   \
            break;                                                                                 \
        }                                                                                          \
    } while (0)

// The common powers are products and roots. The rest are computed before the choice that the shared
// formula makes, as a call under a condition has no vector form.
#define POWERS(type)                                                                               \
    do {                                                                                           \
        typedef type stored, V;                                                                    \
        const V power = run.has_one_b ? *(const V *)run.b : 0;                                     \
        V general[TD_RUN];                                                                         \
                                                                                                   \
        if (power == 2) {                                                                          \
            EACH(V, (a * a));                                                                      \
        } else if (power == 3) {                                                                   \
            EACH(V, (a * a * a));                                                                  \
        } else if (power == 0.5) {                                                                 \
            EACH(V, a == -INFINITY ? INFINITY : sqrt(a + 0));                                      \
        }                                                                                          \
        TD_SIMD for (int64_t i = 0; i < run.count; i++)                                            \
        {                                                                                          \
            general[i] = pow(((const V *)run.a)[i], ((const V *)run.b)[i]);                        \
        }                                                                                          \
        EACH(V, b == 2 ? a * a : general[i]);                                                      \
    } while (0)

// Whether f64 holds each whole quotient, and its product with b, exactly.
TD_INLINE bool has_small_quotients(const binary_run run)
{
    int is_large = 0;

#pragma omp simd reduction(| : is_large)
    for (int64_t i = 0; i < run.count; i++) {
        const float b = fabs(((const float *)run.b)[i]);

        is_large |= !(fabs(((const float *)run.a)[i]) < b * 0x1p24f) | (b == INFINITY);
    }
    return !is_large;
}

// It gives what the shared formulas do, without their fmod.
TD_INLINE void divide_floats(const binary_run run)
{
    typedef float stored;
    typedef double V;

    if (run.op == TD_OP_floor_divide) {
        EACH(float, floor(a / b));
    }
    EACH(float, copysign(a - floor(a / b) * b, b));
}

#define WITH_SINGLE(result)                                                                        \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        const V x = many[i];                                                                       \
        ((V *)run.out)[i] = (result);                                                              \
    }                                                                                              \
    return

// The four operations of arithmetic.
#define LOOPS_WITH_SINGLE(type)                                                                    \
    do {                                                                                           \
        typedef type V;                                                                            \
        const V one = *(const V *)(run.single ? run.b : run.a);                                    \
        const V *many = run.single ? run.a : run.b;                                                \
                                                                                                   \
        if (run.op == TD_OP_add) {                                                                 \
            WITH_SINGLE(x + one);                                                                  \
        } else if (run.op == TD_OP_mul) {                                                          \
            WITH_SINGLE((x * one));                                                                \
        } else if (run.op == TD_OP_sub) {                                                          \
            WITH_SINGLE(run.single ? x - one : one - x);                                           \
        }                                                                                          \
        WITH_SINGLE((run.single ? x : one) / (run.single ? one : x));                              \
    } while (0)

TD_INLINE void loops(const binary_run run)
{
    const bool divides = run.op == TD_OP_floor_divide || run.op == TD_OP_remainder;

    if (run.single >= 0 && run.dtype == TD_F32) {
        LOOPS_WITH_SINGLE(float);
    } else if (run.single >= 0) {
        LOOPS_WITH_SINGLE(double);
    } else if (run.dtype == TD_F32 && run.op == TD_OP_pow) {
        POWERS(float);
    } else if (run.dtype == TD_F64 && run.op == TD_OP_pow) {
        POWERS(double);
    } else if (run.dtype == TD_F32 && divides && has_small_quotients(run)) {
        divide_floats(run);
    } else if (run.dtype == TD_F32) {
        LOOPS(float, float, TD_REAL_BINARY);
    } else if (run.dtype == TD_F64) {
        LOOPS(double, double, TD_REAL_BINARY);
    } else if (run.dtype == TD_BOOL) {
        LOOPS(int8_t, int64_t, TD_INTEGER_BINARY);
    } else if (run.dtype == TD_U8) {
        LOOPS(uint8_t, int64_t, TD_INTEGER_BINARY);
    } else if (run.dtype == TD_I32) {
        LOOPS(int32_t, int64_t, TD_INTEGER_BINARY);
    } else {
        LOOPS(int64_t, int64_t, TD_INTEGER_BINARY);
    }
}

TD_VECTORIZE(compute, loops, binary_run)

// Fewer elements than a vector has are padded to one, with copies of the first.
static void compute_tail(const td_cpu_lane *lane, binary_run run, size_t result_size)
{
    const size_t size = td_dtype_size(run.dtype);
    double padded[3][TD_WIDEST_VECTOR];

    for (int i = 0; i < 2; i++) {
        td_copy_strided(padded[i], 1, i ? run.b : run.a, 0, TD_WIDEST_VECTOR, size);
        memcpy(padded[i], i ? run.b : run.a, run.count * size);
    }
    compute(lane, (binary_run){run.op, run.dtype, padded[2], padded[0], padded[1], TD_WIDEST_VECTOR,
                               run.has_one_b, -1});
    memcpy(run.out, padded[2], run.count * result_size);
}

static bool holds(td_dtype dtype, const td_op_call *call, const td_tensor *x)
{
    int64_t value;

    if (td_element_count(x) != 1) {
        return td_dtype_size(x->dtype) <= td_dtype_size(dtype);
    }
    td_read_run(call->cpu, &value, x, 0, 1);
    return dtype == TD_U8 ? value == (uint8_t)value : value == (int32_t)value;
}

// Integers need no widening where that would change no result.
static td_dtype working_dtype(const td_op_call *call)
{
    const td_dtype met = td_binary_dtype(call);
    const bool is_narrow = (met == TD_U8 || met == TD_I32) && holds(met, call, &call->inputs[0]) &&
                           holds(met, call, &call->inputs[1]);

    return is_narrow || met == TD_BOOL ? met : td_compute_dtype(met);
}

// Of the four operations of arithmetic. For any other op it is 0.
static char sign_of(td_op_id op)
{
    return op == TD_OP_add   ? '+'
           : op == TD_OP_sub ? '-'
           : op == TD_OP_mul ? '*'
           : op == TD_OP_div ? '/'
                             : 0;
}

static void binary_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const td_dtype dtype = working_dtype(call);
    const td_dtype result = td_is_comparison(call->op) ? TD_BOOL : dtype;
    const bool has_one_b = td_element_count(&call->inputs[1]) == 1;
    const bool calls_library = call->op == TD_OP_pow || call->op == TD_OP_atan2;
    const int64_t longest = y->dtype == result && !calls_library ? to - from : TD_RUN;
    td_operand a;
    td_operand b;
    td_run buffer;

    (void)member;
    td_open_operand(&a, call, 0, dtype, from);
    td_open_operand(&b, call, 1, dtype, from);

    const bool takes_single = sign_of(call->op) && td_is_float(dtype);
    const int single = !takes_single ? -1 : td_give_one(&a) ? 0 : td_give_one(&b) ? 1 : -1;
    for (int64_t first = from, count; first < to; first += count) {
        count = td_operand_reach(&a, td_operand_reach(&b, TD_MIN(to - first, longest)));
        count -= calls_library && count > TD_WIDEST_VECTOR ? count % TD_WIDEST_VECTOR : 0;

        void *out = td_place_run(&buffer, result, y, first);
        const binary_run run = {
            call->op, dtype,     out,   td_read_operand(&a, count), td_read_operand(&b, count),
            count,    has_one_b, single};

        if (calls_library && count < TD_WIDEST_VECTOR) {
            compute_tail(call->cpu, run, td_dtype_size(result));
        } else {
            compute(call->cpu, run);
        }
        td_write_run_as(call->cpu, y, first, out, result, count);
    }
}

// 16-bit floats do their arithmetic with no buffer in between.
static void halves_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const td_dtype b_dtype = call->inputs[1].dtype == y->dtype ? y->dtype : TD_F32;
    td_operand a;
    td_operand b;

    (void)member;
    td_open_operand(&a, call, 0, y->dtype, from);
    td_open_operand(&b, call, 1, b_dtype, from);
    for (int64_t first = from, count; first < to; first += count) {
        count = td_operand_reach(&a, td_operand_reach(&b, to - first));
        call->cpu->vector->combine_halves(&(td_half_arithmetic){
            sign_of(call->op), y->dtype, b_dtype, td_element_at(y, first),
            td_read_operand(&a, count), td_read_operand(&b, count), (size_t)count});
    }
}

td_status td_binary_on_cpu(td_op_call *call, td_error *error)
{
    const td_dtype dtype = call->outputs[0].dtype;
    const bool has_halves =
        sign_of(call->op) && td_dtype_size(dtype) == 2 && call->inputs[0].dtype == dtype;

    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), 2 * TD_GRAIN,
                    has_halves ? halves_range : binary_range, call);
    return TD_OK;
}

typedef struct {
    size_t size;
    void *out;
    const uint8_t *condition;
    const void *a;
    const void *b;
    int64_t count;
} choice_run;

#define CHOOSE(type)                                                                               \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        const type a = ((const type *)run.a)[i];                                                   \
        const type b = ((const type *)run.b)[i];                                                   \
        ((type *)run.out)[i] = run.condition[i] ? a : b;                                           \
    }

TD_INLINE void choosing_loops(const choice_run run)
{
    if (run.size == 1) {
        CHOOSE(uint8_t)
    } else if (run.size == 2) {
        CHOOSE(uint16_t)
    } else if (run.size == 4) {
        CHOOSE(uint32_t)
    } else {
        CHOOSE(uint64_t)
    }
}

TD_VECTORIZE(choose, choosing_loops, choice_run)

static void where_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    td_operand condition;
    td_operand a;
    td_operand b;

    (void)member;
    td_open_operand(&condition, call, 0, TD_BOOL, from);
    td_open_operand(&a, call, 1, y->dtype, from);
    td_open_operand(&b, call, 2, y->dtype, from);
    for (int64_t first = from, count; first < to; first += count) {
        count = td_operand_reach(&a, td_operand_reach(&b, to - first));
        count = td_operand_reach(&condition, count);
        choose(call->cpu,
               (choice_run){td_dtype_size(y->dtype), td_element_at(y, first),
                            td_read_operand(&condition, count), td_read_operand(&a, count),
                            td_read_operand(&b, count), count});
    }
}

td_status td_where_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), 2 * TD_GRAIN, where_range,
                    call);
    return TD_OK;
}
