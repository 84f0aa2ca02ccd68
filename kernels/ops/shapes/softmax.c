// The shape rule of softmax and log_softmax.
#include "kernels/ops/shapes/softmax.h"

static td_tensor mask_of(const td_op_call *call)
{
    return call->op == TD_OP_softmax ? call->inputs[1] : (td_tensor){0};
}

// x: [..., n]; mask: bools or floats that broadcast to x; out: like x.
td_status td_softmax_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    const td_tensor mask = mask_of(call);

    TD_TRY(td_check_float(x, "x", error));
    if (td_is_present(&mask) && mask.dtype != TD_BOOL && !td_is_float(mask.dtype)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "mask is %s, expected bools to keep entries, or floats to add to them",
                       td_dtype_name(mask.dtype));
    }
    if (td_is_present(&mask) && !td_broadcasts_to(&mask.shape, &x->shape)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "mask has shape %s, which does not broadcast to x's %s",
                       td_shape_text(&mask.shape).text, td_shape_text(&x->shape).text);
    }
    td_set_output(call, 0, td_result_dtype(x, 1), &x->shape);
    return TD_OK;
}

td_softmax_terms td_softmax_terms_of(const td_op_call *call)
{
    const td_tensor mask = mask_of(call);
    td_shape rows = call->inputs[0].shape;
    td_tensor mask_rows = mask;

    rows.rank = TD_MAX(rows.rank - 1, 0);
    mask_rows.shape.rank = TD_MAX(mask.shape.rank - 1, 0);
    return (td_softmax_terms){
        .scale = call->op == TD_OP_softmax ? call->attributes.scale : 1,
        .mask = mask,
        .walk = td_plan_walk(&rows, &mask_rows, 1),
        .mask_step = td_last_dim(&mask) > 1,
        .width = td_last_dim(&call->inputs[0]),
        .queries = call->attributes.causal && rows.rank > 0 ? rows.dims[rows.rank - 1] : 0,
    };
}
