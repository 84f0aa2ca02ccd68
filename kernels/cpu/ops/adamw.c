// AdamW, on the CPU.
#include <tgmath.h>

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

typedef struct {
    const td_op_call *call;
    td_adamw_terms terms;
} adamw_job;

typedef struct {
    td_adamw_terms terms;
    td_dtype dtype;
    int64_t count;
    const void *in[4]; // param, grad, m and v
    void *out[3];      // param, m and v
} adamw_run;

#define LOOP(type)                                                                                 \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        const type grad = ((const type *)run.in[1])[i];                                            \
        type param = ((const type *)run.in[0])[i];                                                 \
        type m = ((const type *)run.in[2])[i];                                                     \
        type v = ((const type *)run.in[3])[i];                                                     \
                                                                                                   \
        TD_ADAMW_UPDATE(type, run.terms, param, grad, m, v);                                       \
        ((type *)run.out[0])[i] = param;                                                           \
        ((type *)run.out[1])[i] = m;                                                               \
        ((type *)run.out[2])[i] = v;                                                               \
    }

TD_INLINE void loops(const adamw_run run)
{
    if (run.dtype == TD_F32) {
        LOOP(float)
    } else {
        LOOP(double)
    }
}

TD_VECTORIZE(update, loops, adamw_run)

static void adamw_range(const void *context, int64_t from, int64_t to, int member)
{
    const adamw_job *job = context;
    const td_op_call *call = job->call;
    adamw_run run = {.terms = job->terms, .dtype = td_adamw_dtype(call)};
    td_run buffers[TD_COUNT(run.in)];

    (void)member;
    for (int64_t first = from; first < to; first += TD_RUN) {
        run.count = TD_MIN(to - first, TD_RUN);
        for (size_t i = 0; i < TD_COUNT(run.in); i++) {
            run.in[i] =
                td_view_run(call->cpu, &buffers[i], run.dtype, &call->inputs[i], first, run.count);
        }
        for (size_t i = 0; i < TD_COUNT(run.out); i++) {
            run.out[i] = td_place_run(&buffers[i], run.dtype, &call->outputs[i], first);
        }
        update(call->cpu, run);
        for (size_t i = 0; i < TD_COUNT(run.out); i++) {
            td_write_run_as(call->cpu, &call->outputs[i], first, run.out[i], run.dtype, run.count);
        }
    }
}

td_status td_adamw_on_cpu(td_op_call *call, td_error *error)
{
    const td_attributes *given = &call->attributes;
    const int64_t step = td_integer_of(call->cpu, &given->step);

    if (step < 1) {
        return td_fail_step(error, step);
    }

    const adamw_job job = {call,
                           td_adamw_terms_at(td_real_of(call->cpu, &given->lr), step, given->beta1,
                                             given->beta2, given->eps, given->weight_decay)};
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), TD_GRAIN, adamw_range, &job);
    return TD_OK;
}
