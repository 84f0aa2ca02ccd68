// The broadcasting ops, on the CPU.
#include <tgmath.h>

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

// An input, read as `dtype` in the order of the output's elements.
typedef struct {
    const td_cpu_lane *lane;
    const td_tensor *tensor;
    td_dtype dtype;
    td_walk walk;
    bool is_constant; // it has one element, with which the buffer is already filled
    td_run buffer;
} operand;

TD_INLINE void repeat_as(char *out, const char *element, int64_t count, size_t size)
{
    TD_SIMD for (int64_t i = 0; i < count; i++)
    {
        memcpy(out + i * size, element, size);
    }
}

// Copies elements as they are stored, one stretch of the innermost axis at a time.
static void collect(char *out, const operand *self, int64_t first, int64_t count)
{
    const td_walk *walk = &self->walk;
    const size_t size = td_dtype_size(self->tensor->dtype);
    int64_t within = first % walk->dims[0];

    for (int64_t done = 0; done < count; within = 0) {
        const int64_t part = TD_MIN(count - done, walk->dims[0] - within);
        const char *in = (char *)self->tensor->data + td_walk_offset(walk, 0, first + done) * size;

        if (walk->strides[0][0] == 1) {
            memcpy(out + done * size, in, part * size);
        } else {
            TD_WITH_SIZE(size, repeat_as, out + done * size, in, part);
        }
        done += part;
    }
}

static const void *read_operand(operand *self, int64_t first, int64_t count)
{
    const td_walk *walk = &self->walk;
    td_run stored;

    if (self->is_constant) {
        return &self->buffer;
    }
    if (walk->strides[0][0] == 1 && first % walk->dims[0] + count <= walk->dims[0]) {
        return td_view_run(self->lane, &self->buffer, self->dtype, self->tensor,
                           td_walk_offset(walk, 0, first), count);
    }

    td_run *collected = self->tensor->dtype == self->dtype ? &self->buffer : &stored;
    collect((char *)collected, self, first, count);
    td_convert_run(self->lane, &self->buffer, self->dtype, collected, self->tensor->dtype, count);
    return &self->buffer;
}

static void open_operand(operand *self, const td_op_call *call, int input, td_dtype dtype)
{
    const td_tensor *y = &call->outputs[0];

    self->lane = call->cpu;
    self->tensor = &call->inputs[input];
    self->dtype = dtype;
    self->walk = td_plan_walk(&y->shape, self->tensor, 1);
    self->is_constant = false;
    if (td_element_count(self->tensor) == 1) {
        read_operand(self, 0, TD_MIN(td_element_count(y), TD_RUN));
        self->is_constant = true;
    }
}

typedef struct {
    td_op_id op;
    td_dtype dtype;
    void *out; // in `dtype`, or bool for a comparison
    const void *a;
    const void *b;
    int64_t count;
} binary_run;

#define LOOP_INTO(type, name, result)                                                              \
    case TD_OP_##name:                                                                             \
        TD_SIMD for (int64_t i = 0; i < run.count; i++)                                            \
        {                                                                                          \
            const V a = ((const V *)run.a)[i];                                                     \
            const V b = ((const V *)run.b)[i];                                                     \
            ((type *)run.out)[i] = (type)(result);                                                 \
        }                                                                                          \
        break;

#define LOOP(name, result) LOOP_INTO(V, name, result)
#define COMPARING_LOOP(name, result) LOOP_INTO(uint8_t, name, result)

#define LOOPS(type, list)                                                                          \
    do {                                                                                           \
        typedef type V;                                                                            \
        switch (run.op) {                                                                          \
            list(LOOP);                                                                            \
            TD_COMPARISONS(COMPARING_LOOP);                                                        \
        default:                                                                                   \
            break;                                                                                 \
        }                                                                                          \
    } while (0)

TD_INLINE void loops(const binary_run run)
{
    if (run.dtype == TD_F32) {
        LOOPS(float, TD_REAL_BINARY);
    } else if (run.dtype == TD_F64) {
        LOOPS(double, TD_REAL_BINARY);
    } else {
        LOOPS(int64_t, TD_INTEGER_BINARY);
    }
}

TD_VECTORIZE(compute, loops, binary_run)

static void binary_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const td_dtype dtype = td_compute_dtype(td_binary_dtype(call));
    const td_dtype result = td_is_comparison(call->op) ? TD_BOOL : dtype;
    operand a;
    operand b;
    td_run buffer;

    (void)member;
    open_operand(&a, call, 0, dtype);
    open_operand(&b, call, 1, dtype);
    for (int64_t first = from; first < to; first += TD_RUN) {
        const int64_t count = TD_MIN(to - first, TD_RUN);
        void *out = y->dtype == result ? td_element_at(y, first) : &buffer;

        compute(call->cpu, (binary_run){call->op, dtype, out, read_operand(&a, first, count),
                                        read_operand(&b, first, count), count});
        td_write_run_as(call->cpu, y, first, out, result, count);
    }
}

td_status td_binary_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), 2 * TD_GRAIN, binary_range,
                    call);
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
    operand condition;
    operand a;
    operand b;

    (void)member;
    open_operand(&condition, call, 0, TD_BOOL);
    open_operand(&a, call, 1, y->dtype);
    open_operand(&b, call, 2, y->dtype);
    for (int64_t first = from; first < to; first += TD_RUN) {
        const int64_t count = TD_MIN(to - first, TD_RUN);

        choose(call->cpu,
               (choice_run){td_dtype_size(y->dtype), td_element_at(y, first),
                            read_operand(&condition, first, count), read_operand(&a, first, count),
                            read_operand(&b, first, count), count});
    }
}

td_status td_where_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), 2 * TD_GRAIN, where_range,
                    call);
    return TD_OK;
}
