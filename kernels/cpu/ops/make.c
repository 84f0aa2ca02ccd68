// full, arange, rand and randn, on the CPU.
#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/ops/vector_math.h"
#include "kernels/cpu/ops/vectorize.h"
#include "kernels/ops/formulas.h"

static void full_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const td_number *value = &call->attributes.value;
    const double real = td_real_of(call->cpu, value);
    const int64_t integer = td_integer_of(call->cpu, value);

    (void)member;
    if (td_is_float(value->live ? value->live->dtype : value->dtype)) {
        td_write_run(call->cpu, y, from, &real, 1);
    } else {
        td_write_run(call->cpu, y, from, &integer, 1);
    }
    for (int64_t done = 1; done < to - from; done *= 2) {
        td_write_run_as(call->cpu, y, from + done, td_element_at(y, from), y->dtype,
                        TD_MIN(done, to - from - done));
    }
}

typedef struct {
    const td_op_call *call;
    td_run *out;
    int64_t first;
    int64_t count;
    uint64_t seed;
} sequence_run;

// The Box-Muller transform of formulas.h, in loops that each have a vector form.
TD_INLINE void make_normal(const sequence_run run)
{
    const int64_t pairs = TD_ROUND_UP(TD_DIVIDE_UP(run.count, 2), TD_WIDEST_VECTOR);
    double radii[TD_RUN / 2];
    double angles[TD_RUN / 2];

    for (int64_t i = 0; i < pairs; i++) {
        radii[i] = 1 - td_random_fraction(td_mix(run.seed), run.first + 2 * i, 53);
        angles[i] = 2 * M_PI * td_random_fraction(td_mix(run.seed), run.first + 2 * i + 1, 53);
    }
    TD_SIMD
    for (int64_t i = 0; i < pairs; i++) {
        radii[i] = sqrt(-2 * log(radii[i]));
        run.out->f64[2 * i] = radii[i] * cos(angles[i]);
    }
    TD_SIMD
    for (int64_t i = 0; i < pairs; i++) {
        run.out->f64[2 * i + 1] = radii[i] * sin(angles[i]);
    }
}

// In f64, which also holds every index exactly, or for arange of integers in i64.
TD_INLINE void loops(const sequence_run run)
{
    const td_dtype dtype = run.call->outputs[0].dtype;

    if (run.call->op == TD_OP_randn) {
        make_normal(run);
    } else if (run.call->op == TD_OP_rand) {
        for (int64_t i = 0; i < run.count; i++) {
            run.out->f64[i] =
                td_random_fraction(td_mix(run.seed), run.first + i, td_significant_bits(dtype));
        }
    } else if (td_is_float(dtype)) {
        TD_SIMD
        for (int i = 0; i < (int)run.count; i++) {
            run.out->f64[i] = (double)run.first + i;
        }
    } else {
        TD_SIMD
        for (int64_t i = 0; i < run.count; i++) {
            run.out->i64[i] = run.first + i;
        }
    }
}

TD_VECTORIZE(make, loops, sequence_run)

static void sequence_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const uint64_t seed = (uint64_t)td_integer_of(call->cpu, &call->attributes.seed);
    td_run run;

    (void)member;
    for (int64_t first = from; first < to; first += TD_RUN) {
        const int64_t count = TD_MIN(to - first, TD_RUN);

        make(call->cpu, (sequence_run){call, &run, first, count, seed});
        td_write_run_as(call->cpu, y, first, &run, td_is_float(y->dtype) ? TD_F64 : TD_I64, count);
    }
}

td_status td_make_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), TD_GRAIN,
                    call->op == TD_OP_full ? full_range : sequence_range, call);
    return TD_OK;
}
