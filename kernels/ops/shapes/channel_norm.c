// The shape rule of batch_norm, group_norm and their gradients.
#include "kernels/ops/shapes/channel_norm.h"

static td_channel_norm name_inputs(const td_op_call *call)
{
    const td_tensor *in = call->inputs;

    switch (call->op) {
    case TD_OP_batch_norm:
        return (td_channel_norm){
            .running_mean = in[1], .running_var = in[2], .gamma = in[3], .beta = in[4]};
    case TD_OP_batch_norm_grad:
        return (td_channel_norm){
            .grad = in[1], .running_mean = in[2], .running_var = in[3], .gamma = in[4]};
    case TD_OP_group_norm:
        return (td_channel_norm){.gamma = in[1], .beta = in[2]};
    default:
        return (td_channel_norm){.grad = in[1], .gamma = in[2]};
    }
}

td_channel_norm td_channel_norm_of(const td_op_call *call)
{
    td_channel_norm norm = name_inputs(call);

    norm.x = call->inputs[0];
    norm.batch = norm.x.shape.dims[0];
    norm.channels = norm.x.shape.dims[1];
    norm.plane = td_count_between(&norm.x.shape, 2, norm.x.shape.rank);
    norm.groups = call->attributes.groups;
    norm.measures = call->attributes.training || TD_HAS_ATTRIBUTE(&call->attributes, groups);
    return norm;
}

static td_status check_statistics(const td_channel_norm *norm, double momentum, td_error *error)
{
    TD_TRY(td_check_vector(&norm->running_mean, "running_mean", norm->channels, error));
    TD_TRY(td_check_vector(&norm->running_var, "running_var", norm->channels, error));
    if (td_is_present(&norm->running_mean) != td_is_present(&norm->running_var)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give both running_mean and running_var, or neither");
    }
    if (!norm->measures && !td_is_present(&norm->running_mean)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give running_mean and running_var, or set training to use the batch's own");
    }
    if (norm->measures && norm->batch * norm->plane == 1) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "x has shape %s, and training needs more than one value for each channel",
                       td_shape_text(&norm->x.shape).text);
    }
    if (momentum > 1) {
        return td_fail(error, TD_INVALID_ARGUMENT, "momentum is %g, expected 0 to 1", momentum);
    }
    return TD_OK;
}

// x, grad: [batch, channels, ...]; the rest: [channels], of any float type. The first output is
// like x, and any others are [channels].
td_status td_channel_norm_shape(td_op_call *call, td_error *error)
{
    TD_TRY(td_check_rank(&call->inputs[0], "x", 2, TD_MAX_RANK, error));

    const td_channel_norm norm = td_channel_norm_of(call);
    const bool in_groups = TD_HAS_ATTRIBUTE(&call->attributes, groups);

    TD_TRY(td_check_float(&norm.x, "x", error));
    TD_TRY(td_check_float(&norm.grad, "grad", error));
    TD_TRY(td_check_has_shape(&norm.grad, "grad", &norm.x.shape, error));
    TD_TRY(td_check_vector(&norm.gamma, "gamma", norm.channels, error));
    TD_TRY(td_check_vector(&norm.beta, "beta", norm.channels, error));
    if (!in_groups) {
        TD_TRY(check_statistics(&norm, call->attributes.momentum, error));
    } else if (norm.groups < 1 || norm.channels % norm.groups != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "groups is %lld, expected a divisor of the %lld channels of x",
                       (long long)norm.groups, (long long)norm.channels);
    }

    const td_dtype of_vectors = !in_groups                   ? td_compute_dtype(norm.x.dtype)
                                : td_is_present(&norm.gamma) ? norm.gamma.dtype
                                                             : norm.x.dtype;
    td_set_output(call, 0, norm.x.dtype, &norm.x.shape);
    for (int i = 1; i < td_op_at(call->op)->output_count; i++) {
        td_set_output(call, i, of_vectors, &(td_shape){1, {norm.channels}});
    }
    return TD_OK;
}
