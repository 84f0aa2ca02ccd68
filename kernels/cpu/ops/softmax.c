// softmax and log_softmax. A summary is a maximum, and the sum of e^(value - maximum).
#include <float.h>
#include <math.h>

// glibc has vector forms of these, and declares them only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && defined(__GLIBC__)
__attribute__((simd("notinbranch"))) float expf(float);
__attribute__((simd("notinbranch"))) double exp(double);
#endif

#include <tgmath.h>

#include "kernels/cpu/ops/rows.h"
#include "kernels/ops/shapes/softmax.h"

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
#define LEAST_NORMAL FLT_MIN
#define VALUES f32
#define NAMED(name) name##_f32
#include "kernels/cpu/ops/softmax_body.h"

#define real double
#define LEAST_NORMAL DBL_MIN
#define VALUES f64
#define NAMED(name) name##_f64
#include "kernels/cpu/ops/softmax_body.h" // NOLINT(readability-duplicate-include)

TD_VECTORIZE(read_floats, read_f32, td_row_run *)
TD_VECTORIZE(write_floats, write_f32, td_row_run *)
TD_VECTORIZE(read_doubles, read_f64, td_row_run *)
TD_VECTORIZE(write_doubles, write_f64, td_row_run *)

td_status td_softmax_on_cpu(td_op_call *call, td_error *error)
{
    static const td_row_op of_floats = {read_floats, merge, write_floats};
    static const td_row_op of_doubles = {read_doubles, merge, write_doubles};
    const td_softmax_terms terms = td_softmax_terms_of(call);

    (void)error;
    td_run_rows(call, call->outputs[0].dtype == TD_F64 ? &of_doubles : &of_floats, &terms);
    return TD_OK;
}
