// layer_norm and the RMS norms. A summary is a mean, and the sum of squared distances from it.
#include "kernels/ops/shapes/norm.h"
#include "kernels/cpu/ops/rows.h"

static void merge(td_row_summary *total, const td_row_summary *part)
{
    const double gap = part->center - total->center;
    const double share = part->count / (total->count + part->count);

    total->sum += part->sum + gap * gap * total->count * share;
    total->center += gap * share;
    total->count += part->count;
}

#define real float
#define VALUES f32
#define NAMED(name) name##_f32
#include "kernels/cpu/ops/norm_body.h"

#define real double
#define VALUES f64
#define NAMED(name) name##_f64
#include "kernels/cpu/ops/norm_body.h" // NOLINT(readability-duplicate-include)

TD_VECTORIZE(read_floats, read_f32, td_row_run *)
TD_VECTORIZE(summarize_floats, summarize_f32, td_row_run *)
TD_VECTORIZE(write_floats, write_f32, td_row_run *)
TD_VECTORIZE(read_doubles, read_f64, td_row_run *)
TD_VECTORIZE(summarize_doubles, summarize_f64, td_row_run *)
TD_VECTORIZE(write_doubles, write_f64, td_row_run *)

td_status td_norm_on_cpu(td_op_call *call, td_error *error)
{
    static const td_row_op of_floats = {read_floats, summarize_floats, merge, write_floats};
    static const td_row_op of_doubles = {read_doubles, summarize_doubles, merge, write_doubles};
    const td_norm_terms terms = td_norm_terms_of(call);

    (void)error;
    td_run_rows(call, call->outputs[0].dtype == TD_F64 ? &of_doubles : &of_floats, &terms);
    return TD_OK;
}
