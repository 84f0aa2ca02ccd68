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
    td_run param;
    td_run grad;
    td_run m;
    td_run v;
} adamw_run;

#define LOOP(type, member)                                                                         \
    TD_SIMD for (int64_t i = 0; i < run->count; i++)                                               \
    {                                                                                              \
        TD_ADAMW_UPDATE(type, terms, run->param.member[i], run->grad.member[i], run->m.member[i],  \
                        run->v.member[i]);                                                         \
    }

TD_INLINE void loops(adamw_run *run)
{
    const td_adamw_terms terms = run->terms;

    if (run->dtype == TD_F32) {
        LOOP(float, f32)
    } else {
        LOOP(double, f64)
    }
}

TD_VECTORIZE(update, loops, adamw_run *)

static void adamw_range(const void *context, int64_t from, int64_t to, int member)
{
    const adamw_job *job = context;
    const td_op_call *call = job->call;
    adamw_run run;
    td_run *const inputs[] = {&run.param, &run.grad, &run.m, &run.v};
    const td_run *const outputs[] = {&run.param, &run.m, &run.v};

    (void)member;
    run.terms = job->terms;
    run.dtype = td_adamw_dtype(call);
    for (int64_t first = from; first < to; first += TD_RUN) {
        run.count = TD_MIN(to - first, TD_RUN);
        for (size_t i = 0; i < TD_COUNT(inputs); i++) {
            td_read_run_as(call->cpu, inputs[i], run.dtype, &call->inputs[i], first, run.count);
        }
        update(call->cpu, &run);
        for (size_t i = 0; i < TD_COUNT(outputs); i++) {
            td_write_run_as(call->cpu, &call->outputs[i], first, outputs[i], run.dtype, run.count);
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
