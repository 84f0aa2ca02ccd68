// full, arange, rand and randn, on the CPU.
#include "kernels/cpu/ops/elements.h"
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

static void sequence_range(const void *context, int64_t from, int64_t to, int member)
{
    const td_op_call *call = context;
    const td_tensor *y = &call->outputs[0];
    const uint64_t seed = (uint64_t)td_integer_of(call->cpu, &call->attributes.seed);
    const int bits = td_significant_bits(y->dtype);
    td_run run;

    (void)member;
    for (int64_t first = from; first < to; first += TD_RUN) {
        const int64_t count = TD_MIN(to - first, TD_RUN);

        for (int64_t i = 0; i < count && call->op == TD_OP_arange; i++) {
            run.i64[i] = first + i;
        }
        for (int64_t i = 0; i < count && call->op == TD_OP_rand; i++) {
            run.f64[i] = td_random_fraction(seed, first + i, bits);
        }
        for (int64_t i = 0; i < count && call->op == TD_OP_randn; i += 2) {
            td_normal_pair(&run.f64[i], seed, first + i);
        }
        td_write_run_as(call->cpu, y, first, &run, call->op == TD_OP_arange ? TD_I64 : TD_F64,
                        count);
    }
}

td_status td_make_on_cpu(td_op_call *call, td_error *error)
{
    (void)error;
    td_parallel_for(call->cpu, td_element_count(&call->outputs[0]), TD_GRAIN,
                    call->op == TD_OP_full ? full_range : sequence_range, call);
    return TD_OK;
}
