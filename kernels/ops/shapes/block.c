// The shape rule of transformer_block.
#include "kernels/ops/matrix.h"
#include "kernels/ops/shapes/rules.h"

// The inputs after x. A bias follows its gain or its matrix, and matrices are [inputs, outputs].
enum {
    FIRST_NORM = 1,
    QKV = 3,
    PROJECTION = 5,
    SECOND_NORM = 7,
    UP = 9,
    DOWN = 11,
    INPUTS = 13
};

static const char *const input_names[INPUTS] = {
    "x",
    "ln_1.weight",
    "ln_1.bias",
    "attn.c_attn.weight",
    "attn.c_attn.bias",
    "attn.c_proj.weight",
    "attn.c_proj.bias",
    "ln_2.weight",
    "ln_2.bias",
    "mlp.c_fc.weight",
    "mlp.c_fc.bias",
    "mlp.c_proj.weight",
    "mlp.c_proj.bias",
};

static int count_weights(const td_op_call *call)
{
    return call->input_count == 2 && !td_is_present(&call->inputs[1]) ? 0 : call->input_count - 1;
}

static td_status check_layer(const td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const td_tensor *x = &call->inputs[0];

    if (TD_HAS_ATTRIBUTE(attributes, heads) || TD_HAS_ATTRIBUTE(attributes, eps)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "heads and eps go with twelve weights; a model has its own");
    }
    if (!call->model || !TD_HAS_ATTRIBUTE(attributes, layer)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give model and layer, or else twelve weights after x, and heads");
    }
    if (call->model->unet) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%.*s is a U-Net, expected a language model",
                       (int)attributes->model.size, attributes->model.data);
    }

    const td_model_shape *shape = call->model->shape;
    if (shape->vector_width > 0) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%.*s only embeds or reranks, so its layers do not run alone",
                       (int)attributes->model.size, attributes->model.data);
    }
    if (attributes->layer < 0 || attributes->layer >= shape->layers) {
        return td_fail(error, TD_INVALID_ARGUMENT, "layer is %lld, expected 0 to %d",
                       (long long)attributes->layer, shape->layers - 1);
    }
    if (td_last_dim(x) != shape->width) {
        return td_fail(error, TD_INVALID_ARGUMENT, "x has shape %s, and the model's width is %d",
                       td_shape_text(&x->shape).text, shape->width);
    }
    return TD_OK;
}

static td_status check_weight(const td_op_call *call, int input, td_shape shape, td_error *error)
{
    if (!td_is_present(&call->inputs[input])) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is missing", input_names[input]);
    }
    TD_TRY(td_check_has_shape(&call->inputs[input], input_names[input], &shape, error));
    return td_check_float(&call->inputs[input], input_names[input], error);
}

static td_status check_norm(const td_op_call *call, int gain, int64_t width, td_error *error)
{
    TD_TRY(check_weight(call, gain, (td_shape){1, {width}}, error));
    return check_weight(call, gain + 1, (td_shape){1, {width}}, error);
}

static td_status check_linear(const td_op_call *call, int matrix, int64_t inputs, int64_t outputs,
                              td_error *error)
{
    TD_TRY(check_weight(call, matrix, (td_shape){2, {inputs, outputs}}, error));
    return check_weight(call, matrix + 1, (td_shape){1, {outputs}}, error);
}

static td_status check_weights(const td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;
    const int64_t width = td_last_dim(&call->inputs[0]);

    if (TD_HAS_ATTRIBUTE(attributes, model) || TD_HAS_ATTRIBUTE(attributes, layer)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give either model and layer, or twelve weights, but not both");
    }
    if (call->input_count != INPUTS) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "got %d weights, expected 12: the weight and the bias of ln_1, attn.c_attn, "
                       "attn.c_proj, ln_2, mlp.c_fc and mlp.c_proj",
                       count_weights(call));
    }
    if (!TD_HAS_ATTRIBUTE(attributes, heads)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "heads is required with twelve weights");
    }
    if (attributes->heads < 1 || width % attributes->heads != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "heads is %lld, expected a divisor of the width, %lld",
                       (long long)attributes->heads, (long long)width);
    }

    const td_tensor *up = &call->inputs[UP];
    const int64_t hidden_width = td_is_present(up) ? td_last_dim(up) : 0;
    TD_TRY(check_norm(call, FIRST_NORM, width, error));
    TD_TRY(check_linear(call, QKV, width, 3 * width, error));
    TD_TRY(check_linear(call, PROJECTION, width, width, error));
    TD_TRY(check_norm(call, SECOND_NORM, width, error));
    TD_TRY(check_linear(call, UP, width, hidden_width, error));
    return check_linear(call, DOWN, hidden_width, width, error);
}

td_status td_block_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];

    if (x->shape.rank != 3) {
        return td_fail(error, TD_INVALID_ARGUMENT, "x has shape %s, expected [batch, time, width]",
                       td_shape_text(&x->shape).text);
    }
    TD_TRY(td_check_float(x, "x", error));
    if (x->shape.dims[1] > TD_MAX_MATRIX_SIDE) {
        return td_fail(error, TD_UNSUPPORTED, "x has shape %s; time goes up to %s",
                       td_shape_text(&x->shape).text, td_count_text(TD_MAX_MATRIX_SIDE).text);
    }
    TD_TRY((count_weights(call) == 0 ? check_layer : check_weights)(call, error));
    td_set_output(call, 0, x->dtype, &x->shape);
    return TD_OK;
}
