// softmax and log_softmax. A summary is a maximum, and the sum of e^(value - maximum).
#include <float.h>

#include "kernels/cpu/ops/rows.h"
#include "kernels/cpu/ops/vector_math.h"
#include "kernels/ops/shapes/softmax.h"
#include "kernels/step/sampling.h"

// These replace each x, which is not above 0, by e^x. What would be subnormal is 0.
TD_INLINE void exponentiate_f32(const td_cpu_lane *lane, float *x, int count)
{
    lane->vector->exponentiate(x, x, 0, TD_LOG2_E, (size_t)count);
}

// It pads the buffer to whole vectors. exp is slow for a subnormal result, and never gets to one.
TD_INLINE void exponentiate_f64(const td_cpu_lane *lane, double *x, int count)
{
    const int padded = TD_ROUND_UP(count, TD_WIDEST_VECTOR);
    const double least = log(DBL_MIN);

    (void)lane;
    memset(x + count, 0, (size_t)(padded - count) * sizeof *x);
    TD_SIMD
    for (int i = 0; i < padded; i++) {
        const double kept = x[i] < least ? 0 : 1;

        x[i] = kept * exp(kept * (x[i] < least ? least : x[i]));
    }
}

// What the summary's terms are multiplied by, to be measured from a maximum that is no less.
static double rescaling(const td_row_summary *summary, double maximum)
{
    return summary->center == maximum ? 1 : exp(summary->center - maximum);
}

static void merge(td_row_summary *total, const td_row_summary *part)
{
    const double maximum = fmax(total->center, part->center);

    total->sum = total->sum * rescaling(total, maximum) + part->sum * rescaling(part, maximum);
    total->center = maximum;
    total->count += part->count;
}

#define real float
#define VALUES f32
#define NAMED(name) name##_f32
#include "kernels/cpu/ops/softmax_body.h"

#define real double
#define VALUES f64
#define NAMED(name) name##_f64
#include "kernels/cpu/ops/softmax_body.h" // NOLINT(readability-duplicate-include)

TD_VECTORIZE(read_floats, read_f32, td_row_run *)
TD_VECTORIZE(summarize_floats, summarize_f32, td_row_run *)
TD_VECTORIZE(write_floats, write_f32, td_row_run *)
TD_VECTORIZE(read_doubles, read_f64, td_row_run *)
TD_VECTORIZE(summarize_doubles, summarize_f64, td_row_run *)
TD_VECTORIZE(write_doubles, write_f64, td_row_run *)

td_status td_softmax_on_cpu(td_op_call *call, td_error *error)
{
    static const td_row_op of_floats = {read_floats, summarize_floats, merge, write_floats};
    static const td_row_op of_doubles = {read_doubles, summarize_doubles, merge, write_doubles};
    const td_softmax_terms terms = td_softmax_terms_of(call);

    (void)error;
    td_run_rows(call, call->outputs[0].dtype == TD_F64 ? &of_doubles : &of_floats, &terms);
    return TD_OK;
}
